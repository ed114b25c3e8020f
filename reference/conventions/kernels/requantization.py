"""From an integer sum to an output code.

Each way of multiplying ends in a number of steps that is still to be rounded, so all share the tie rules.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qconform.reference.conventions.codes.division import count_steps_in_kernel, multiply_add
from qconform.reference.conventions.codes.encoding import origin, saturation
from qconform.reference.conventions.codes.rounding import nearest_in_loop
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import STANDARD, Rules, Step
from qconform.reference.numerics.exact import exact_steps
from qconform.reference.numerics.fixed_point import as_int32, high_product, i64, shifted, split_multiplier, wrap_int32
from qconform.reference.tensors.grid import Grid

Cast = Callable[[Array], Array]
#: Steps to be rounded, and what is added to them afterwards.
Steps = tuple[Array, Array]


@dataclass(frozen=True)
class Scaled:
    """The real values `sums * a_scale * b_scale + offset`. The scales are float32, and everything broadcasts."""

    sums: Array
    a_scale: Array
    #: 1 where the sums are not sums of products.
    b_scale: Array
    offset: Array | None = None

    @property
    def scale(self) -> Array:
        """The product of the scales, which float64 holds exactly."""
        return f64(f64(self.a_scale) * f64(self.b_scale))

    @property
    def total(self) -> Array:
        """The sums with the offset counted in."""
        return self.sums if self.offset is None else f64(self.sums + self.offset / self.scale)

    @property
    def whole(self) -> Array:
        """`total` as the int32 values that a fixed-point multiplication takes."""
        return i64(as_int32(np.rint(self.total)))


@Step
def scale_ratio(a: Array, b: Array, y: Array, precision: Cast) -> Array:
    """a * b / y, in the precision that the kernel prepares its multiplier in."""
    return precision(precision(a) * precision(b) / precision(y))


#: The ways to requantize that go beyond float32. No kernel pairs one with a float32 reciprocal or a float32 bias.
BEYOND_FLOAT32 = ("float64-multiplier", "fixed-point-rounded-twice", "fixed-point-rounded-once", "multiplier-in-256ths")


@scale_ratio.convention("multiplier-by-reciprocal", excludes=BEYOND_FLOAT32)
def _ratio_by_reciprocal(a: Array, b: Array, y: Array, precision: Cast) -> Array:
    """The multiplier is the input scales times the float32 reciprocal of the output scale, which can move it by an
    ulp."""
    return precision(f32(a * b) * (f32(1) / y))


@scale_ratio.convention("multiplier-from-float32-ratio")
def _ratio_in_float32(a: Array, b: Array, y: Array, precision: Cast) -> Array:
    """The ratio of the scales is worked out in float32, although the multiplier has room for more digits."""
    return precision(f32(a * b) / y)


@scale_ratio.convention("multiplier-from-float32-product")
def _product_in_float32(a: Array, b: Array, y: Array, precision: Cast) -> Array:
    """The input scales are multiplied in float32, and only the division by the output scale is in float64."""
    return precision(f64(f32(a * b)) / f64(y))


def ratio(values: Scaled, grid: Grid, precision: Cast, rules: Rules) -> Array:
    return rules[scale_ratio](values.a_scale, values.b_scale, grid.scale, precision)


@Step
def requantization(values: Scaled, grid: Grid, rules: Rules) -> Steps:
    return exact_steps(values.sums, values.scale, grid.scale, values.offset), grid.zero_point


#: These belong to ops that take a range. A kernel takes a scale, and they would only restate its reciprocal.
FROM_A_RANGE = (
    "multiply-by-steps-over-range",
    "multiply-by-code-over-range-end",
    "multiply-by-reciprocal-threshold",
    "measured-from-range-minimum",
    "rounded-from-range-minimum",
)


@requantization.convention("float32-multiplier", excludes=FROM_A_RANGE)
def _float32(values: Scaled, grid: Grid, rules: Rules) -> Steps:
    """The sum is converted to float32 and multiplied by a float32 ratio of the scales, which moves values beside a
    tie."""
    (sums, before, after), factor = rules[origin](f32(values.total), grid), ratio(values, grid, f32, rules)
    return rules[multiply_add](sums, factor, before) if before.any() else f32(sums * factor), after


@requantization.convention("float64-multiplier")
def _float64(values: Scaled, grid: Grid, rules: Rules) -> Steps:
    """The sum is multiplied by a float64 ratio of the scales, which can move a value off an exact tie."""
    return f64(f64(values.total) * ratio(values, grid, f64, rules)), grid.zero_point


@requantization.convention("requantized-through-float32", excludes=(*FROM_A_RANGE, "half-added-in-multiply-add"))
def _through_real_value(values: Scaled, grid: Grid, rules: Rules) -> Steps:
    """The sum is first turned into a real value in float32, and that is quantized, which moves values beside a
    tie."""
    sums, scale = f32(values.sums), f32(values.scale)
    real = f32(sums * scale) if values.offset is None else rules[multiply_add](sums, scale, f32(values.offset))
    real, before, after = rules[origin](real, grid)
    return count_steps_in_kernel(real, before, grid, rules), after


@Step
def left_shift(sums: Array, bits: Array) -> Array:
    """Apply the part of a fixed-point multiplier that is above 1."""
    return i64(np.clip(sums << np.minimum(bits, 31), -(2**31), 2**31 - 1))


@left_shift.convention(
    "left-shift-wraps", fault=True, advice="Keep the output scale above the product of the input scales."
)
def _shift_wraps(sums: Array, bits: Array) -> Array:
    """For a multiplier above 1 the sum is shifted left in 32 bits, so a large one wraps where it should saturate."""
    return wrap_int32(sums << np.minimum(bits, 32))


def multiply_twice_rounded(sums: Array, factor: Array, rules: Rules) -> Array:
    """gemmlowp's product of int32 `sums` and a real `factor`, up to its second rounding, which is the caller's."""
    mantissa, exponent = split_multiplier(factor)
    if exponent.max(initial=0) > 0:
        sums = rules[left_shift](sums, np.maximum(exponent, 0))
    return f64(high_product(sums, mantissa) * np.ldexp(1.0, np.minimum(exponent, 0).astype(np.int32)))


@requantization.convention("fixed-point-rounded-twice")
def _rounded_twice(values: Scaled, grid: Grid, rules: Rules) -> Steps:
    """The sum is multiplied by a 31-bit mantissa and rounded, then shifted right and rounded again, so a value as far
    as a quarter step from a tie can cross it."""
    return multiply_twice_rounded(values.whole, ratio(values, grid, f64, rules), rules), grid.zero_point


@requantization.convention("fixed-point-rounded-once")
def _rounded_once(values: Scaled, grid: Grid, rules: Rules) -> Steps:
    """The ratio of the scales is rounded to a 31-bit mantissa, and the 64-bit product is rounded once."""
    mantissa, exponent = split_multiplier(ratio(values, grid, f64, rules))
    return shifted(values.whole * mantissa, 31 - exponent), grid.zero_point


@requantization.convention("multiplier-in-256ths")
def _in_256ths(values: Scaled, grid: Grid, rules: Rules) -> Steps:
    """The ratio of the scales is rounded to a multiple of 1/256, which moves an 8-bit input by up to half a step."""
    return f64(values.whole * (np.rint(f64(ratio(values, grid, f32, rules)) * 256) / 256)), grid.zero_point


def around(rules: Rules) -> Rules:
    """The rules for float32 work around the requantization. A kernel that requantizes exactly has none to get wrong."""
    return STANDARD if rules[requantization] is requantization.standard else rules


def requantized(
    values: Scaled, grid: Grid, rules: Rules, rounding: Callable[[Array, Rules], Array] = nearest_in_loop
) -> Array:
    """The codes of `values` on `grid`, as floats. A fused ReLU is a grid whose `qmin` is its zero point.

    >>> values, grid = Scaled(np.array([-2, 1]), f32(1), f32(1)), Grid(f32(4), f32(0), -128, 127)
    >>> requantized(values, grid, Rules()).tolist()
    [0.0, 0.0]
    >>> requantized(values, grid, Rules.named("fixed-point-rounded-twice", "ties-away-from-zero")).tolist()
    [-1.0, 1.0]
    """
    steps, after = rules[requantization](values, grid, rules)
    codes = rules[saturation](f32(rounding(steps, rules)) + after, grid)
    if np.isnan(codes.max(initial=0)):  # only overflowing float32 arithmetic yields NaN
        return f32(np.fmax(codes, f32(grid.qmin)))
    return codes
