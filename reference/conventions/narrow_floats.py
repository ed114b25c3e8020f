"""Quantizing to float8, and from or to float16 and bfloat16. Plain integer cases consult none of these steps."""

import functools

import numpy as np

from qconform.reference.conventions.division import Divider
from qconform.reference.conventions.encoding import count_steps, decode, encode, subnormals
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.rules import Rules, Step
from qconform.reference.tensors.formats import round_to
from qconform.reference.tensors.grid import Grid

_LARGER_SCALES = "Keep scales above 1.53e-5, or quantize from float32."


@Step
def division(x: Array, grid: Grid) -> Array | None:
    """x / scale in float8 and per-block quantizers, some of which are written in terms of the threshold."""
    return None


@division.convention("times-qmax-then-over-threshold")
def _times_then_over(x: Array, grid: Grid) -> Array | None:
    """x is multiplied by the largest code and then divided by the threshold, which moves values beside a tie."""
    return f32(x * f32(grid.qmax) / (f32(grid.qmax) * grid.scale))


@division.convention("over-threshold-then-times-qmax")
def _over_then_times(x: Array, grid: Grid) -> Array | None:
    """x is divided by the threshold and then multiplied by the largest code, which moves values beside a tie."""
    return f32(x / (f32(grid.qmax) * grid.scale) * f32(grid.qmax))


@Step
def float8_rounding(steps: Array, dtype: str) -> Array:
    return round_to(steps, dtype)


@float8_rounding.convention(
    "rounded-to-integer-before-float8", fault=True, advice="Use a quantizer that is written for float8."
)
def _integer_first(steps: Array, dtype: str) -> Array:
    """x / scale is rounded to an integer before it is cast to float8, so no code between two integers is ever
    used: 0.3 becomes 0."""
    return round_to(np.rint(steps), dtype)


@float8_rounding.convention(
    "float8-rounds-up-to-nan", fault=True, advice="Quantize with saturation, or clip x to the range first."
)
def _up_to_nan(steps: Array, dtype: str) -> Array:
    """Without saturation, a value that overflows only by rounding up, from 61440 to just below 65536 in e5m2,
    becomes NaN and not infinity."""
    rounded = round_to(steps, dtype)
    return np.where(np.isinf(rounded) & (np.abs(steps) < 2**16), f32(np.nan), rounded)


@float8_rounding.convention("nan-becomes-largest-code", fault=True, advice="Check for NaN before quantizing.")
def _nan_lost(steps: Array, dtype: str) -> Array:
    """The cast to e4m3fn turns NaN into 448, though the type has a code for NaN."""
    return round_to(np.where(np.isnan(steps) & (dtype == "float8_e4m3fn"), f32(448), steps), dtype)


def encode_float8(x: Array, grid: Grid, dtype: str, float_dtype: str, saturate: bool, rules: Rules) -> Array:
    """x / scale, rounded to the float8 type."""
    divide = rules[division] if float_dtype == "float32" else _in_half(float_dtype, rules, rules[division])
    steps = f32(count_steps(rules[subnormals](x), f32(0), grid, grid, rules, divide))
    return rules[float8_rounding](np.clip(steps, f32(grid.qmin), f32(grid.qmax)) if saturate else steps, dtype)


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


def _reciprocal(grid: Grid, float_dtype: str, rules: Rules) -> Array:
    exact = f32(f32(1) / grid.scale)
    return rules[reciprocal_overflow](exact, round_to(exact, float_dtype))


@Step
def half_division(x: Array, grid: Grid, float_dtype: str, rules: Rules) -> Array | None:
    """x / scale, where both are float16 or bfloat16. None: it is computed as for float32."""
    return None


@half_division.convention("divided-in-half-precision")
def _divided_in_half(x: Array, grid: Grid, float_dtype: str, rules: Rules) -> Array | None:
    """x / scale is rounded to the input's own float16 or bfloat16. With 11 or 8 significant bits, that moves values
    far from a tie, and 16-bit codes by many steps."""
    return round_to(x / grid.scale, float_dtype)


@half_division.convention("reciprocal-in-half-precision")
def _half_reciprocal(x: Array, grid: Grid, float_dtype: str, rules: Rules) -> Array | None:
    """x is multiplied by 1 / scale rounded to the input's own float16 or bfloat16, which moves values far from a
    tie."""
    return f32(x * _reciprocal(grid, float_dtype, rules))


@half_division.convention("reciprocal-and-product-in-half-precision")
def _multiplied_in_half(x: Array, grid: Grid, float_dtype: str, rules: Rules) -> Array | None:
    """1 / scale and its product with x are each rounded to the input's own float16 or bfloat16, which moves values
    far from a tie, and 16-bit codes by many steps."""
    return round_to(x * _reciprocal(grid, float_dtype, rules), float_dtype)


@Step
def held_codes(codes: Array, float_dtype: str) -> Array:
    return codes


@held_codes.convention(
    "codes-held-in-half-precision", fault=True, advice="Convert to float32 before using 16-bit codes."
)
def _held(codes: Array, float_dtype: str) -> Array:
    """Integer codes pass through float16 or bfloat16, which cannot hold 16 bits: 32767 becomes 32768."""
    return round_to(codes, float_dtype)


@held_codes.convention(
    "codes-held-in-half-precision-wrap", fault=True, advice="Convert to float32 before using 16-bit codes."
)
def _held_and_wrapped(codes: Array, float_dtype: str) -> Array:
    """Integer codes are clamped in float16 or bfloat16, where 32767 is 32768, and then stored in int16, so the
    largest inputs get the lowest code."""
    held = round_to(codes, float_dtype)
    return np.where(held == 2**15, -held, held)


def _in_half(float_dtype: str, rules: Rules, divide: Divider | None) -> Divider:
    def divide_half(values: Array, used: Grid) -> Array | None:
        steps = rules[half_division](values, used, float_dtype, rules)
        return divide(values, used) if divide and steps is None else steps

    return divide_half


def encode_half(x: Array, grid: Grid, float_dtype: str, rules: Rules, divide: Divider | None) -> Array:
    """`encode`, for float16 or bfloat16 values."""
    codes = encode(x, grid, rules, _in_half(float_dtype, rules, divide))
    if np.any(lost := np.isnan(codes) & (x == 0)):
        codes = np.where(lost, rules[zero_times_infinity](grid), codes)
    return rules[held_codes](codes, float_dtype)


def decode_half(codes: Array, grid: Grid, float_dtype: str, rules: Rules) -> Array:
    """`decode`, before its result is rounded to float16 or bfloat16."""
    held = functools.partial(rules[held_codes], float_dtype=float_dtype)
    return decode(held(held(f32(codes)) - grid.zero_point) + grid.zero_point, grid, rules)
