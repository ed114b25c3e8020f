"""ONNX QuantizeLinear and DequantizeLinear."""

import numpy as np

from qconform.reference.arguments import require
from qconform.reference.conventions.encoding import decode, encode
from qconform.reference.expected import Expected, Outputs
from qconform.reference.floats import SMALLEST_SUBNORMAL, Array, f64, gamma
from qconform.reference.grid import CodeType, Grid, Scale, ZeroPoint, complete_range
from qconform.reference.registry import DERIVED, op
from qconform.reference.rules import Rules


@op(inputs={"x": "float32"}, complete=complete_range, elementwise=True)
def quantize(
    x: Array,
    *,
    scale: Scale,
    zero_point: ZeroPoint,
    dtype: CodeType,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    axis: int | None = None,
    rules: Rules,
) -> Outputs:
    """Map real values to codes: clip(round_half_even(x / scale) + zero_point).

    NaN has no defined code. This function gives it the zero point, and no target is judged on it.

    >>> quantize(x=[0.5, 1.5, 2.5], scale=1.0, zero_point=1, dtype="uint8").tolist()
    [1, 3, 3]
    """
    grid = Grid.over(x, scale, zero_point, qmin, qmax, axis)
    codes = encode(x, grid, rules)
    y = np.where(np.isnan(codes), grid.zero_point, codes).astype(dtype)
    return {"y": Expected(y, unjudged=np.isnan(x))}


@op(inputs={"x": "dtype"}, complete=complete_range, elementwise=True)
def dequantize(
    x: Array,
    *,
    scale: Scale,
    zero_point: ZeroPoint,
    dtype: CodeType,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    axis: int | None = None,
    rules: Rules,
) -> Outputs:
    """Map codes to real values: (x - zero_point) * scale.

    >>> dequantize(x=[0, 3, 255], scale=0.5, zero_point=3, dtype="uint8").tolist()
    [-1.5, 0.0, 126.0]
    """
    grid = Grid.over(x, scale, zero_point, qmin, qmax, axis)
    require(np.all((x >= qmin) & (x <= qmax)), "x", f"has codes outside the range; give {qmin} to {qmax}")
    return {"y": on_grid(decode(x, grid, rules), grid)}


def on_grid(values: Array, grid: Grid, unjudged: Array | None = None) -> Expected:
    """Expect the real values of codes. The bound is a few ulps, so a wrong code can never pass.

    A scale that travels as a range is rounded at the range's ends, in their difference, in 1 / steps and in
    the product with it. Multiplying by the code rounds once more in the target, and once here.
    """
    bound = gamma(6) * np.abs(f64(values)) + SMALLEST_SUBNORMAL
    basis = "6 float32 roundings: 4 for a scale given as a range, and the product on either side"
    return Expected(values, bound, basis, step=grid.scale, unjudged=unjudged)
