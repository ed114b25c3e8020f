"""ONNX QuantizeLinear and DequantizeLinear."""

import numpy as np

from qconform.reference.blocks.on_grid import GRID_BASIS, grid_noise
from qconform.reference.conventions.division import written_scale
from qconform.reference.conventions.encoding import decode, encode
from qconform.reference.conventions.narrow_floats import decode_half, division, encode_float8, encode_half
from qconform.reference.core.arguments import as_tensor, require
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.formats import FloatType, Format, complete_format, is_float8, round_to, spacing, storage
from qconform.reference.tensors.grid import BlockScale, BlockZeroPoint, Grid


def _complete_quantize(arguments: Arguments) -> None:
    complete_format(arguments)
    if arguments["float_dtype"] != "float32":
        arguments["x"] = round_to(as_tensor("x", arguments["x"], "float32"), arguments["float_dtype"])


@op(inputs={"x": "float32"}, complete=_complete_quantize, elementwise=True)
def quantize(
    x: Array,
    *,
    scale: BlockScale,
    zero_point: BlockZeroPoint,
    dtype: Format,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    axis: int | None = None,
    block_size: int | None = None,
    float_dtype: FloatType = "float32",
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
    if is_float8(dtype):
        y = encode_float8(x, grid, dtype, float_dtype, saturate, rules)
        return {"y": Expected(y, step=spacing(y, dtype))}
    require(saturate, "saturate", f"is for float8 only, as {dtype} always saturates; leave it out")
    divide = rules[written_scale](scale, axis) if block_size is None else rules[division]
    half = float_dtype != "float32"
    codes = encode_half(x, grid, float_dtype, rules, divide) if half else encode(x, grid, rules, divide)
    codes = np.where(np.isnan(codes), grid.zero_point, codes)
    escaped = half and np.any(codes > qmax)  # only under a fault, and then the type may not hold them
    return {"y": Expected(codes if escaped else codes.astype(storage(dtype)), unjudged=np.isnan(x))}


@op(inputs={"x": lambda arguments: storage(arguments["dtype"])}, complete=complete_format, elementwise=True)
def dequantize(
    x: Array,
    *,
    scale: BlockScale,
    zero_point: BlockZeroPoint,
    dtype: Format,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    axis: int | None = None,
    block_size: int | None = None,
    float_dtype: FloatType = "float32",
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
    if is_float8(dtype):
        exact = (round_to(x, dtype) == x) | np.isnan(x)
        require(exact.all(), "x", f"has numbers that are no values of {dtype}; give codes, as quantize returns them")
        values, step = decode(x, grid, rules), f32(spacing(x, dtype) * grid.scale)
    else:
        require(np.all((x >= qmin) & (x <= qmax)), "x", f"has codes outside the range; give {qmin} to {qmax}")
        values = decode(x, grid, rules) if float_dtype == "float32" else decode_half(x, grid, float_dtype, rules)
        step = grid.scale
    if float_dtype == "float32":
        return {"y": Expected(values, grid_noise(values), GRID_BASIS, step=step)}
    return {"y": _rounded(values, float_dtype, step)}


def _rounded(values: Array, float_dtype: str, step: Array) -> Expected:
    """Expect float32 products, rounded to a narrower type. Only within their noise of a tie is there a choice."""
    noise = np.where(np.isfinite(values), grid_noise(values), 0)
    y, below, above = (round_to(f32(values + offset), float_dtype) for offset in (0, -noise, noise))
    basis = f"either neighbour in {float_dtype} is right near a tie, to within {GRID_BASIS}"
    return Expected(y, basis=basis, step=step, other=np.where(below != y, below, above))
