"""ONNX QuantizeLinear and DequantizeLinear."""

import numpy as np

from qconform.reference.blocks.codec import decoded, encoded
from qconform.reference.blocks.on_grid import GRID_BASIS, grid_noise
from qconform.reference.conventions.blockwise.weight_only import result_rounding
from qconform.reference.conventions.codes.division import count_steps, written_scale
from qconform.reference.conventions.codes.narrow_floats import division
from qconform.reference.core.arguments import as_tensor, require
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.expected import Expected, Interval, Outputs
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.formats import (
    CODE_FORMATS,
    FLOAT32,
    REAL_FORMATS,
    CodeFormatName,
    Format,
    RealFormatName,
    complete_format,
)
from qconform.reference.tensors.grid import BlockScale, BlockZeroPoint, Grid


def _complete_quantize(arguments: Arguments) -> None:
    complete_format(arguments)
    arguments["x"] = REAL_FORMATS[arguments["float_dtype"]].nearest(as_tensor("x", arguments["x"], "float32"))


@op(inputs={"x": "float32"}, complete=_complete_quantize, elementwise=True)
def quantize(
    x: Array,
    *,
    scale: BlockScale,
    zero_point: BlockZeroPoint,
    dtype: CodeFormatName,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    axis: int | None = None,
    block_size: int | None = None,
    float_dtype: RealFormatName = "float32",
    saturate: bool = True,
    rules: Rules,
) -> Outputs:
    """Map real values to codes: clip(round_half_even(x / scale) + zero_point).

    `x` and `scale` are first rounded to `float_dtype`; the division is in float32. NaN has no defined integer
    code: this function gives it the zero point, and no target is judged on it. A float8 code is x / scale rounded
    to that type; without `saturate`, overflow gives infinity or NaN.

    >>> quantize(x=[0.5, 1.5, 2.5], scale=1.0, zero_point=1, dtype="uint8").tolist()
    [1, 3, 3]
    >>> quantize(x=[3, 9, 3], scale=[1, 2], zero_point=0, dtype="int4", axis=0, block_size=2).tolist()
    [3, 7, 2]
    >>> quantize(x=[0.3, 17, 1000], scale=1.0, zero_point=0, dtype="float8_e4m3fn").tolist()
    [0.3125, 16.0, 448.0]
    """
    grid = Grid.over(x, scale, zero_point, qmin, qmax, axis, block_size)
    code, real = CODE_FORMATS[dtype], REAL_FORMATS[float_dtype]
    require(
        saturate or code.special_values, "saturate", f"is for float8 only, as {dtype} always saturates; leave it out"
    )
    is_plain = block_size is None and not code.is_float
    divide = rules[written_scale](count_steps, scale, axis) if is_plain else rules[division](count_steps)
    y = encoded(x, grid, code, real, saturate, rules, divide)
    undefined = None if "nan" in code.special_values else np.isnan(x)
    return {"y": Expected.exact(y, scale=code.spacing(y) if code.is_float else None, unjudged=undefined)}


@op(
    inputs={"x": lambda arguments: CODE_FORMATS[arguments["dtype"]].storage}, complete=complete_format, elementwise=True
)
def dequantize(
    x: Array,
    *,
    scale: BlockScale,
    zero_point: BlockZeroPoint,
    dtype: CodeFormatName,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    axis: int | None = None,
    block_size: int | None = None,
    float_dtype: RealFormatName = "float32",
    rules: Rules,
) -> Outputs:
    """Map codes to real values: (x - zero_point) * scale.

    `scale` is first rounded to `float_dtype`, and so is the float32 product.

    >>> dequantize(x=[0, 3, 255], scale=0.5, zero_point=3, dtype="uint8").tolist()
    [-1.5, 0.0, 126.0]
    >>> dequantize(x=[127], scale=3.0, zero_point=0, dtype="int8", float_dtype="bfloat16").tolist()
    [380.0]
    """
    grid = Grid.over(x, scale, zero_point, qmin, qmax, axis, block_size)
    code, real = CODE_FORMATS[dtype], REAL_FORMATS[float_dtype]
    if code.is_float:
        require(code.holds(x), "x", f"has numbers that are no values of {dtype}; give codes, as quantize returns them")
    else:
        require(np.all((x >= qmin) & (x <= qmax)), "x", f"has codes outside the range; give {qmin} to {qmax}")
    values, spacing = decoded(x, grid, code, real, rules), f32(code.spacing(x) * grid.scale)
    if real is FLOAT32:
        return {"y": Expected.within(values, grid_noise(values), GRID_BASIS, scale=spacing)}
    return {"y": _rounded(values, real, spacing, rules)}


def _rounded(values: Array, real: Format, scale: Array, rules: Rules) -> Expected:
    """Expect float32 products, rounded to a narrower type. Only within their noise of a tie is there a choice."""
    noise = np.where(np.isfinite(values), grid_noise(values), 0)
    y = Interval.through(lambda near: rules[result_rounding](near, real), values, noise)
    basis = f"either neighbour in {real.name} is right near a tie, to within {GRID_BASIS}"
    return Expected.near_tie(y, 0.0, basis, scale=scale)
