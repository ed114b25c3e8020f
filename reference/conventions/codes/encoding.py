"""From real values to codes, and back."""

from dataclasses import replace

import numpy as np

from qconform.reference.conventions.codes.division import Divider, count_steps, multiply_add
from qconform.reference.conventions.codes.integer_sum import zero_point_sum
from qconform.reference.conventions.codes.rounding import in_tail, nearest_in_loop
from qconform.reference.conventions.codes.scale_limits import scale_floor
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.floats import SMALLEST_NORMAL, fma
from qconform.reference.tensors.grid import Grid


@Step
def subnormals(values: Array) -> Array:
    return values


@subnormals.convention("subnormals-flushed")
def _flush(values: Array) -> Array:
    """Subnormal floats, those below 1.2e-38, count as zero."""
    return np.where(np.abs(values) < SMALLEST_NORMAL, np.zeros_like(values), values)


@Step
def zero_point_in_use(grid: Grid) -> Grid:
    return grid


@zero_point_in_use.convention(
    "zero-point-ignored", fault=True, advice="Use symmetric quantization, with a zero point of 0."
)
def _no_zero_point(grid: Grid) -> Grid:
    """The zero point is accepted and then left out of the arithmetic."""
    return replace(grid, zero_point=np.zeros_like(grid.zero_point))


@Step
def scale_in_use(grid: Grid) -> Grid:
    return grid


@scale_in_use.convention("scale-from-range")
def _scale_from_range(grid: Grid) -> Grid:
    """The op takes a range and derives the scale, (max - min) / steps, which can move it by an ulp."""
    return replace(grid, scale=f32((grid.high - grid.low) / grid.steps))


@scale_in_use.convention("scale-from-range-by-reciprocal")
def _scale_from_range_by_reciprocal(grid: Grid) -> Grid:
    """The op takes a range and derives the scale as (max - min) * (1 / steps), which can move it by an ulp."""
    return replace(grid, scale=f32((grid.high - grid.low) * (f32(1) / grid.steps)))


@scale_in_use.convention("scale-from-range-in-float64")
def _scale_from_range_in_float64(grid: Grid) -> Grid:
    """The op takes a range and derives the scale from it in float64, which can move it by an ulp."""
    return replace(grid, scale=f32((f64(grid.high) - f64(grid.low)) / f64(grid.steps)))


def grid_in_use(grid: Grid, rules: Rules) -> Grid:
    used = rules[scale_in_use](rules[zero_point_in_use](grid))
    return replace(used, scale=rules[scale_floor](used.scale)[0])


@Step
def origin(x: Array, grid: Grid) -> tuple[Array, Array, Array]:
    """Where steps are counted from: the values to scale, what is added before rounding, and what after."""
    return x, f32(0), grid.zero_point


@origin.convention("zero-point-before-rounding")
def _zero_point_first(x: Array, grid: Grid) -> tuple[Array, Array, Array]:
    """The zero point is added before rounding, so an odd one flips ties and a large one costs precision."""
    return x, grid.zero_point, f32(0)


@origin.convention("measured-from-range-minimum")
def _from_minimum(x: Array, grid: Grid) -> tuple[Array, Array, Array]:
    """The range's minimum is subtracted from x before scaling and restored before rounding, which costs
    precision beside a tie."""
    return f32(x - grid.low), f32(grid.qmin) - grid.zero_point, grid.zero_point


@origin.convention("rounded-from-range-minimum", excludes=("ties-away-from-zero",))
def _rounded_from_minimum(x: Array, grid: Grid) -> tuple[Array, Array, Array]:
    """What is rounded is the distance from the range's minimum, which costs precision beside a tie."""
    return f32(x - grid.low), f32(0), f32(grid.qmin)


def unclipped_codes(x: Array, grid: Grid, rules: Rules, divide: Divider = count_steps) -> Array:
    """`round(x / scale) + zero_point`, as floats."""
    return rules[quantizer](x, grid, rules, divide)


@Step
def quantizer(x: Array, grid: Grid, rules: Rules, divide: Divider) -> Array:
    used = grid_in_use(grid, rules)
    values, before, after = rules[origin](rules[subnormals](x), used)
    return rules[zero_point_sum](nearest_in_loop(divide(values, before, grid, used, rules), rules), after)


@Step
def saturation(codes: Array, grid: Grid) -> Array:
    return f32(np.clip(codes, grid.qmin, grid.qmax))


def _register_overflow(bits: int) -> None:
    @saturation.convention(
        f"int{bits}-overflow-before-clamp",
        fault=True,
        advice="Clip x to the range before quantizing.",
        description=f"The code is converted to int{bits} before it is clamped, so from 2^{bits - 1} up, and for "
        "infinity, it becomes the lowest code.",
    )
    def _overflow(codes: Array, grid: Grid) -> Array:
        return saturation.standard(np.where(codes >= 2.0 ** (bits - 1), -codes, codes), grid)


_register_overflow(32)
_register_overflow(64)


@saturation.convention("int32-wraps-with-zero-point", fault=True, advice="Clip x to the range before quantizing.")
def _wraps(codes: Array, grid: Grid) -> Array:
    """x / scale is converted to int32 before the zero point is added and the sum clamped, so from 2^31 in size
    it gets the lowest code, or the highest if the zero point is negative."""
    wrapped = np.where(grid.zero_point < 0, grid.qmax, grid.qmin)
    return saturation.standard(np.where(np.abs(codes) >= 2.0**31, wrapped, codes), grid)


@Step
def real_value(codes: Array, grid: Grid, rules: Rules) -> Array:
    return f32((codes - grid.zero_point) * grid.scale)


@real_value.convention("dequantized-from-range-minimum")
def _value_from_minimum(codes: Array, grid: Grid, rules: Rules) -> Array:
    """A value is rebuilt as the range's minimum plus whole steps, so even zero can be slightly off."""
    return f32((codes - f32(grid.qmin)) * grid.scale + grid.low)


# A convention of its own: with the two roundings above, the result is further from this one than the standard's is,
# so a search that changes one step at a time would not pass through it.
@real_value.convention("dequantized-from-range-minimum-fused")
def _value_from_minimum_fused(codes: Array, grid: Grid, rules: Rules) -> Array:
    """A value is rebuilt as the range's minimum plus whole steps in one fused multiply-add, so even zero can be
    slightly off."""
    return fma(codes - f32(grid.qmin), grid.scale, grid.low)


@real_value.convention("zero-point-scaled-apart-in-blocks-of-8")
def _scaled_apart(codes: Array, grid: Grid, rules: Rules) -> Array:
    """Whole blocks of 8 compute code * scale - zero_point * scale, which loses precision near zero. The elements
    after them subtract first."""
    apart = rules[multiply_add](codes, grid.scale, f32(-grid.zero_point * grid.scale))
    return np.where(in_tail(np.shape(codes), 8), real_value.standard(codes, grid, rules), apart)


def encode(x: Array, grid: Grid, rules: Rules, divide: Divider = count_steps) -> Array:
    """The codes of `x`, as floats. NaN stays NaN."""
    return rules[saturation](unclipped_codes(x, grid, rules, divide), grid)


def decode(codes: Array, grid: Grid, rules: Rules) -> Array:
    return rules[subnormals](rules[real_value](f32(codes), grid_in_use(grid, rules), rules))
