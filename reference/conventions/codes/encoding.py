"""From real values to codes, and back."""

from dataclasses import replace

import numpy as np

from qconform.reference.conventions.codes.division import Divider, quotient
from qconform.reference.conventions.codes.integer_sum import zero_point_sum
from qconform.reference.conventions.codes.rounding import in_tail, nearest_in_loop
from qconform.reference.conventions.codes.scale_limits import scale_floor, threshold_guard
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
def multiplier(given: Grid, used: Grid, rules: Rules) -> Array | None:
    """What x is multiplied by to count its steps. None: it is divided by the scale."""
    return None


@multiplier.convention("multiply-by-reciprocal")
def _reciprocal(given: Grid, used: Grid, rules: Rules) -> Array | None:
    """x is multiplied by the float32 reciprocal of the scale, not divided, which moves values beside a tie."""
    return f32(f32(1) / used.scale)


@multiplier.convention("multiply-by-steps-over-range")
def _steps_over_range(given: Grid, used: Grid, rules: Rules) -> Array | None:
    """x is multiplied by steps / (max - min), not divided by the scale, which moves values beside a tie."""
    return f32(given.steps / (given.high - given.low))


@multiplier.convention("multiply-by-code-over-range-end")
def _code_over_range_end(given: Grid, used: Grid, rules: Rules) -> Array | None:
    """x is multiplied by the smaller of qmin / min and qmax / max, not divided by the scale, which moves values
    beside a tie."""
    below, above = f32(given.qmin) - given.zero_point, f32(given.qmax) - given.zero_point
    return f32(np.fmin(below / given.low, above / given.high))


@multiplier.convention("multiply-by-reciprocal-threshold")
def _reciprocal_threshold(given: Grid, used: Grid, rules: Rules) -> Array | None:
    """x is multiplied by qmax * (1 / threshold), not divided by the scale, which moves values beside a tie."""
    return f32(f32(given.qmax) * (f32(1) / rules[threshold_guard](f32(given.qmax) * given.scale)))


@Step
def multiply_add(a: Array, b: Array, c: Array) -> Array:
    return f32(a * b + c)


@multiply_add.convention("fused-multiply-add")
def _fused(a: Array, b: Array, c: Array) -> Array:
    """A product and the sum that follows it are rounded once, not twice."""
    return fma(a, b, c)


@Step
def scale_and_shift(x: Array, factor: Array, shift: Array, rules: Rules) -> Array:
    return rules[multiply_add](x, factor, shift)


@scale_and_shift.convention("half-added-in-multiply-add", excludes=("round-by-adding-half",))
def _fused_half(x: Array, factor: Array, shift: Array, rules: Rules) -> Array:
    """The 0.5 that rounding adds is fused with the multiplication before it, so the two are rounded once."""
    return f64(fma(x, factor, shift + f32(0.5))) - 0.5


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


@Step
def tail_scaling(steps: Array, x: Array, scale: Array, shift: Array) -> Array:
    """The step counts of a kernel whose vector loop multiplies, after its scalar loop has done the rest."""
    return steps


@tail_scaling.convention("tail-of-8-divides-in-float64")
def _tail_divides(steps: Array, x: Array, scale: Array, shift: Array) -> Array:
    """Elements after the last whole block of 8 are divided by the scale in float64, so equal inputs beside a tie
    can get different codes."""
    return np.where(in_tail(np.shape(steps), 8), f64(x) / f64(scale) + shift, steps)


def count_steps(
    values: Array, shift: Array, given: Grid, used: Grid, rules: Rules, divide: Divider | None = None
) -> Array:
    """`values / scale + shift`, not yet rounded."""
    if divide and (steps := divide(values, used)) is not None:
        return np.asarray(steps + shift, steps.dtype)
    factor = rules[multiplier](given, used, rules)
    if factor is None:
        return rules[quotient](values, used.scale, shift)
    return rules[tail_scaling](rules[scale_and_shift](values, factor, shift, rules), values, used.scale, shift)


def unclipped_codes(x: Array, grid: Grid, rules: Rules, divide: Divider | None = None) -> Array:
    """`round(x / scale) + zero_point`, as floats."""
    return rules[quantizer](x, grid, rules, divide)


@Step
def quantizer(x: Array, grid: Grid, rules: Rules, divide: Divider | None) -> Array:
    used = grid_in_use(grid, rules)
    values, before, after = rules[origin](rules[subnormals](x), used)
    return rules[zero_point_sum](nearest_in_loop(count_steps(values, before, grid, used, rules, divide), rules), after)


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


def encode(x: Array, grid: Grid, rules: Rules, divide: Divider | None = None) -> Array:
    """The codes of `x`, as floats. NaN stays NaN."""
    return rules[saturation](unclipped_codes(x, grid, rules, divide), grid)


def decode(codes: Array, grid: Grid, rules: Rules) -> Array:
    return rules[subnormals](rules[real_value](f32(codes), grid_in_use(grid, rules), rules))
