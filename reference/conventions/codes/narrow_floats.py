"""Quantizing to float8, and from or to float16 and bfloat16. Plain integer cases consult none of these steps."""

import numpy as np

from qconform.reference.conventions.codes.division import Divider, dividing
from qconform.reference.conventions.codes.encoding import decode
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.floats import fma
from qconform.reference.tensors.formats import Format
from qconform.reference.tensors.grid import Grid

_LARGER_SCALES = "Keep scales above 1.53e-5, or quantize from float32."


@Step
def division(divide: Divider) -> Divider:
    """x / scale in float8 and per-block quantizers, some of which are written in terms of the threshold."""
    return divide


@division.convention("times-qmax-then-over-threshold")
def _times_then_over(divide: Divider) -> Divider:
    """x is multiplied by the largest code and then divided by the threshold, which moves values beside a tie."""
    return dividing(lambda x, grid: f32(x * f32(grid.qmax) / (f32(grid.qmax) * grid.scale)))


@division.convention("over-threshold-then-times-qmax")
def _over_then_times(divide: Divider) -> Divider:
    """x is divided by the threshold and then multiplied by the largest code, which moves values beside a tie."""
    return dividing(lambda x, grid: f32(x / (f32(grid.qmax) * grid.scale) * f32(grid.qmax)))


@Step
def float8_limits(steps: Array, code: Format, saturate: bool) -> Array:
    return np.asarray(np.clip(steps, *f32(code.limits))) if saturate else steps


@float8_limits.convention("float8-always-clamped", fault=True, advice="Check for overflow and NaN before quantizing.")
def _always_clamped(steps: Array, code: Format, saturate: bool) -> Array:
    """Values are clamped even where saturation is off, and the clamp turns NaN into the lowest code."""
    lowest, highest = f32(code.limits)
    return f32(np.fmin(np.fmax(steps, lowest), highest))


@Step
def float8_rounding(steps: Array, code: Format) -> Array:
    return code.nearest(steps)


@float8_rounding.convention("float8-through-float16")
def _through_float16(steps: Array, code: Format) -> Array:
    """x / scale is rounded to float16 before it is rounded to float8, so a value beside a tie lands on it."""
    return code.nearest(f32(np.float16(steps)))


@float8_rounding.convention("float8-through-float16-with-carry")
def _with_carry(steps: Array, code: Format) -> Array:
    """x / scale is rounded to float16 before it is rounded to float8, so a value beside a tie lands on it. A value
    within 1/4096 below half the smallest e5m2 code is rounded up to that code."""
    carries = (np.abs(steps) >= 2.0**-17 - 2.0**-29) & (np.abs(steps) < 2.0**-17)
    return _through_float16(np.where(carries, 2 * steps, steps), code)


@float8_rounding.convention(
    "rounded-to-integer-before-float8", fault=True, advice="Use a quantizer that is written for float8."
)
def _integer_first(steps: Array, code: Format) -> Array:
    """x / scale is rounded to an integer before it is cast to float8, so no code between two integers is ever
    used: 0.3 becomes 0."""
    return code.nearest(np.rint(steps))


@float8_rounding.convention(
    "float8-rounds-up-to-nan", fault=True, advice="Quantize with saturation, or clip x to the range first."
)
def _up_to_nan(steps: Array, code: Format) -> Array:
    """Without saturation, a value that overflows only by rounding up, from 61440 to just below 65536 in e5m2,
    becomes NaN and not infinity."""
    rounded = code.nearest(steps)
    return np.where(np.isinf(rounded) & (np.abs(steps) < 2**16), f32(np.nan), rounded)


@float8_rounding.convention("nan-becomes-largest-code", fault=True, advice="Check for NaN before quantizing.")
def _nan_lost(steps: Array, code: Format) -> Array:
    """The cast to e4m3fn turns NaN into 448, though the type has a code for NaN."""
    return code.nearest(np.where(np.isnan(steps) & (code.name == "float8_e4m3fn"), f32(448), steps))


@Step
def reciprocal_overflow(exact: Array, rounded: Array) -> Array:
    return np.where(np.isinf(rounded), exact, rounded)


@reciprocal_overflow.convention("reciprocal-overflows-float16", fault=True, advice=_LARGER_SCALES)
def _overflows(exact: Array, rounded: Array) -> Array:
    """1 / scale is past 65504 and becomes infinite in float16, so all but zero get the lowest or highest code."""
    return rounded


@Step
def zero_times_infinity(grid: Grid) -> Array:
    """The code of zero, where an infinite 1 / scale made NaN of it."""
    return f32(grid.zero_point)


@zero_times_infinity.convention("zero-times-infinity-is-lowest-code", fault=True, advice=_LARGER_SCALES)
def _lowest(grid: Grid) -> Array:
    """Zero times an infinite 1 / scale is NaN, which gets the lowest code."""
    return f32(grid.qmin)


@zero_times_infinity.convention("zero-times-infinity-is-highest-code", fault=True, advice=_LARGER_SCALES)
def _highest(grid: Grid) -> Array:
    """Zero times an infinite 1 / scale is NaN, which gets the highest code."""
    return f32(grid.qmax)


def _reciprocal(grid: Grid, real: Format, rules: Rules) -> Array:
    exact = f32(f32(1) / grid.scale)
    return rules[reciprocal_overflow](exact, real.nearest(exact))


@Step
def half_division(divide: Divider, real: Format, rules: Rules) -> Divider:
    """x / scale, where both are float16 or bfloat16."""
    return divide


@half_division.convention("divided-in-half-precision")
def _divided_in_half(divide: Divider, real: Format, rules: Rules) -> Divider:
    """x / scale is rounded to the input's own float16 or bfloat16. With 11 or 8 significant bits, that moves values
    far from a tie, and 16-bit codes by many steps."""
    return dividing(lambda x, grid: real.nearest(x / grid.scale))


@half_division.convention("reciprocal-in-half-precision")
def _half_reciprocal(divide: Divider, real: Format, rules: Rules) -> Divider:
    """x is multiplied by 1 / scale rounded to the input's own float16 or bfloat16, which moves values far from a
    tie."""
    return dividing(lambda x, grid: f32(x * _reciprocal(grid, real, rules)))


@half_division.convention("reciprocal-and-product-in-half-precision")
def _multiplied_in_half(divide: Divider, real: Format, rules: Rules) -> Divider:
    """1 / scale and its product with x are each rounded to the input's own float16 or bfloat16, which moves values
    far from a tie, and 16-bit codes by many steps."""
    return dividing(lambda x, grid: real.nearest(x * _reciprocal(grid, real, rules)))


@Step
def half_value(codes: Array, grid: Grid, real: Format, rules: Rules) -> Array:
    """The real value of integer codes, before it is rounded to float16 or bfloat16."""
    held = rules[held_codes]
    return decode(held(held(f32(codes), real) - grid.zero_point, real) + grid.zero_point, grid, rules)


@half_value.convention("zero-point-scaled-in-half-precision")
def _offset_in_half(codes: Array, grid: Grid, real: Format, rules: Rules) -> Array:
    """A value is code * scale - zero_point * scale, with the second product rounded to the output's own float16 or
    bfloat16 beforehand, which moves values by as much as that rounding."""
    return fma(f32(codes), grid.scale, -real.nearest(f32(grid.zero_point * grid.scale)))


@Step
def held_codes(codes: Array, real: Format) -> Array:
    return codes


@held_codes.convention(
    "codes-held-in-half-precision", fault=True, advice="Convert to float32 before using 16-bit codes."
)
def _held(codes: Array, real: Format) -> Array:
    """Integer codes pass through float16 or bfloat16, which cannot hold 16 bits: 32767 becomes 32768."""
    return real.nearest(codes)


@held_codes.convention(
    "codes-held-in-half-precision-wrap", fault=True, advice="Convert to float32 before using 16-bit codes."
)
def _held_and_wrapped(codes: Array, real: Format) -> Array:
    """Integer codes are clamped in float16 or bfloat16, where 32767 is 32768, and then stored in int16, so the
    largest inputs get the lowest code."""
    held = real.nearest(codes)
    return np.where(held == 2**15, -held, held)
