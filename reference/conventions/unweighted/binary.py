"""Adding and multiplying two tensors of codes that have scales of their own."""

from dataclasses import replace
from typing import Any

import numpy as np

from qconform.reference.conventions.codes.division import multiply_add
from qconform.reference.conventions.codes.rounding import nearest
from qconform.reference.conventions.kernels.floating import Function, clamped, domain
from qconform.reference.conventions.kernels.requantization import (
    Scaled,
    multiply_twice_rounded,
    ratio,
    requantization,
    requantized,
)
from qconform.reference.conventions.kernels.rescaling import scaled_steps, with_folded_offset
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.exact import exact_steps
from qconform.reference.numerics.fixed_point import high_product, i64, split_multiplier
from qconform.reference.numerics.integers import saturated, wrapped
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.loops import Loop
from qconform.reference.tensors.kernels.operands import Operand

_ROUNDED_ONCE = Rules.named("fixed-point-rounded-once", "ties-toward-positive")
_KEEP_IN_RANGE = "Choose an output scale on which no result is 2^15 steps or more from zero."


def of_pairs(
    step: Step[Any], function: Function, a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules
) -> Array:
    """The codes, as floats, of `function` of two operands' real values. `step` computes it on their codes."""
    return rules[domain](lambda: rules[step](a, b, grid, loop, rules), function, [a, b], grid, loop, rules)


@Step
def addition(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    first, second = np.broadcast_arrays(a.steps, f64(b.steps) * f64(b.scale))
    return clamped(nearest(exact_steps(first, a.scale, grid.scale, second), rules) + grid.zero_point, grid, rules)


def _register_short_multipliers(bits: int) -> None:
    @addition.convention(
        f"{bits}-bit-multipliers",
        description=f"The two ratios of input scale to output scale are integers with one shift, the larger of {bits} "
        "bits, which moves values beside a tie.",
    )
    def _short(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
        ratios = f64([a.scale / grid.scale, b.scale / grid.scale])
        unit = np.ldexp(1.0, np.frexp(ratios.max())[1] - bits)
        first, second = np.rint(ratios / unit) * unit
        return clamped(nearest(f64(a.steps) * first + f64(b.steps) * second, rules) + grid.zero_point, grid, rules)


_register_short_multipliers(21)
_register_short_multipliers(22)


@Step
def narrowing(steps: Array, zero_point: Array, loop: Loop) -> Array:
    """Add the zero point to whole steps, on their way from 32 bits down to 8."""
    return f64(steps) + zero_point


def _register_blocks(width: int) -> None:
    @narrowing.convention(
        f"int16-wraps-in-blocks-of-{width}",
        fault=True,
        advice=_KEEP_IN_RANGE,
        description=f"In whole blocks of {width} the result is cut to 16 bits before it is clamped, so from 2^15 steps "
        "in size it can get the opposite end of the range.",
    )
    def _wraps(steps: Array, zero_point: Array, loop: Loop) -> Array:
        return np.where(loop.tail(width), f64(steps) + zero_point, wrapped(f64(steps + zero_point), 16))

    @narrowing.convention(
        f"zero-point-overflows-int16-in-blocks-of-{width}",
        fault=True,
        advice=_KEEP_IN_RANGE,
        description=f"In whole blocks of {width} the result is saturated to 16 bits and the zero point is added there, "
        "which wraps: the results furthest out on the zero point's side get the opposite end of the range.",
    )
    def _zero_point_overflows(steps: Array, zero_point: Array, loop: Loop) -> Array:
        in_blocks = wrapped(saturated(steps, 16) + zero_point, 16)
        return np.where(loop.tail(width), f64(steps) + zero_point, in_blocks)


_register_blocks(8)
_register_blocks(16)


def _headroom(x: Operand) -> int:
    """By how many bits an operand is shifted left, so that the sum of two still fits in 32."""
    return 20 if x.codes.itemsize == 1 else 15


@Step
def on_common_scale(x: Operand, factor: Array, loop: Loop, rules: Rules) -> Array:
    return nearest(multiply_twice_rounded(i64(x.steps) << _headroom(x), factor, rules), rules)


@on_common_scale.convention("operands-floored-in-blocks-of-8")
def _floored(x: Operand, factor: Array, loop: Loop, rules: Rules) -> Array:
    """In whole blocks of 8, the shift that brings an operand to the common scale rounds down, so equal inputs beside a
    tie can get different codes."""
    values = multiply_twice_rounded(i64(x.steps) << _headroom(x), factor, rules)
    return np.where(loop.tail(8), nearest(values, rules), np.floor(values))


@on_common_scale.convention("operands-shifted-first-in-blocks-of-16")
def _shifted_first(x: Operand, factor: Array, loop: Loop, rules: Rules) -> Array:
    """In whole blocks of 16, an operand is shifted before it is multiplied and so is rounded only once. Equal inputs
    beside a tie can get different codes."""
    mantissa, exponent = split_multiplier(factor)
    once = high_product(i64(np.floor(f64(x.steps) * 2.0 ** (_headroom(x) + int(exponent)))), mantissa)
    return np.where(loop.tail(16), on_common_scale.standard(x, factor, loop, rules), once)


def joined_on_common_scale(join: Function, a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    common = 2 * f64(np.maximum(a.scale, b.scale))
    first, second = (rules[on_common_scale](x, f64(x.scale) / common, loop, rules) for x in (a, b))
    steps = multiply_twice_rounded(i64(join(first, second)), common / (f64(grid.scale) * 2 ** _headroom(a)), rules)
    return clamped(rules[narrowing](nearest(steps, rules), grid.zero_point, loop), grid, rules)


@addition.convention("added-on-common-scale")
def _common_scale(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """Each operand is shifted left by 20 bits (15 for int16) and brought to a common scale, and their sum to the
    output's, by three fixed-point products that each round twice. This moves values beside a tie."""
    return joined_on_common_scale(np.add, a, b, grid, loop, rules)


@addition.convention("operands-rounded-separately")
def _separately(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """Each operand is brought to the output scale by a 31-bit multiplier and rounded, ties up, before they are
    added, so the sum can be a whole step off."""
    steps = (_ROUNDED_ONCE[requantization](scaled_steps(x), grid, _ROUNDED_ONCE)[0] for x in (a, b))
    return clamped(sum(nearest(f64(part), _ROUNDED_ONCE) for part in steps) + grid.zero_point, grid, rules)


@Step
def sum_clamp(codes: Array, grid: Grid, rules: Rules) -> Array:
    return clamped(codes, grid, rules)


@sum_clamp.convention("sum-not-clamped", fault=True, advice="Clip the result to its range.")
def _not_clamped(codes: Array, grid: Grid, rules: Rules) -> Array:
    """The sum is returned in 32 bits and never clamped, so it can lie outside the output's range."""
    return codes


@addition.convention("operands-requantized-with-offset")
def _with_offsets(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """Each operand is requantized to the output's grid, by a float32 ratio and one offset for both zero points, before
    they are added. The sum can be a whole step off."""
    unbounded = replace(grid, qmin=-(2**24), qmax=2**24)
    first, second = (with_folded_offset(x, unbounded, loop, rules) for x in (a, b))
    return rules[sum_clamp](f32(first + second - grid.zero_point), grid, rules)


@addition.convention("zero-points-folded-into-sum")
def _folded(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """The stored codes are multiplied by float32 ratios of the scales and added to one constant that holds all three
    zero points, so an odd output zero point flips ties and large ones cost precision."""
    if loop.holds_first:
        a, b = b, a
    first, second, add = f32(a.scale / grid.scale), f32(b.scale / grid.scale), rules[multiply_add]
    constant = f32(grid.zero_point - add(first, a.zero_point, f32(second * b.zero_point)))
    return clamped(nearest(add(f32(a.codes), first, add(f32(b.codes), second, constant)), rules), grid, rules)


@addition.convention("sum-by-inverse-scales")
def _sum_by_inverses(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """Scales are given as their float32 reciprocals, and each operand is multiplied by a ratio of those, which moves
    values beside a tie."""
    factors = (f32(1) / grid.scale) / (f32(1) / f32([a.scale, b.scale]))
    first, second = rules[paired](a, b, factors)
    return clamped(nearest(f32(first + second), rules) + grid.zero_point, grid, rules)


@Step
def paired(a: Operand, b: Operand, factors: Array) -> tuple[Array, Array]:
    return f32(a.steps * factors[0]), f32(b.steps * factors[1])


@paired.convention("scales-swapped-in-broadcast", fault=True, advice="Give the larger tensor first.")
def _swapped(a: Operand, b: Operand, factors: Array) -> tuple[Array, Array]:
    """If the first operand is the smaller, the two change places but their multipliers do not."""
    return paired.standard(a, b, factors[::-1] if a.codes.size < b.codes.size else factors)


@Step
def multiplication(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    steps, after = rules[requantization](Scaled(f64(a.steps) * b.steps, a.scale, b.scale), grid, rules)
    return clamped(rules[narrowing](nearest(steps, rules), after, loop), grid, rules)


@multiplication.convention("product-rounded-with-zero-point")
def _with_zero_point(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """The integer product is multiplied by a float32 ratio of the scales, and the zero point is added before rounding,
    so an odd one flips ties and a large one costs precision."""
    product = Scaled(f32(a.steps * b.steps), a.scale, b.scale)
    codes = rules[multiply_add](product.sums, ratio(product, grid, f32, rules), grid.zero_point)
    return clamped(nearest(codes, rules), grid, rules)


@multiplication.convention("product-by-inverse-scales")
def _product_by_inverses(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """Scales are given as their float32 reciprocals. The larger operand is brought to the output scale and the other
    to its real value before they are multiplied, which moves values beside a tie."""
    one = f32(1)  # swapping the factors of a product is no fault
    first, second = _swapped(a, b, f32([(one / grid.scale) / (one / a.scale), one / (one / b.scale)]))
    return clamped(nearest(f32(first * second), rules) + grid.zero_point, grid, rules)


@Step
def scalar_addition(x: Operand, scalar: Array, whole_steps: float, grid: Grid, rules: Rules) -> Array:
    steps = exact_steps(x.steps, x.scale, grid.scale, f64(scalar))
    return clamped(nearest(steps, rules) + grid.zero_point, grid, rules)


@scalar_addition.convention("scalar-rounded-to-input-steps")
def _scalar_rounded(x: Operand, scalar: Array, whole_steps: float, grid: Grid, rules: Rules) -> Array:
    """The scalar is rounded to whole steps of the input before it is added, and the sum is rounded again."""
    return requantized(replace(scaled_steps(x), sums=f64(x.steps) + whole_steps), grid, rules, nearest)
