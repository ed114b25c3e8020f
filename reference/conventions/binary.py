"""Adding and multiplying two tensors of codes that have scales of their own."""

from dataclasses import replace

import numpy as np

from qconform.reference.conventions.encoding import multiply_add
from qconform.reference.conventions.floating import clamped
from qconform.reference.conventions.requantization import Scaled, multiply_twice_rounded, requantization, requantized
from qconform.reference.conventions.rescaling import scaled_steps
from qconform.reference.conventions.rounding import nearest
from qconform.reference.exact import exact_steps
from qconform.reference.fixed_point import i64
from qconform.reference.floats import Array, f32, f64
from qconform.reference.grid import Grid
from qconform.reference.loops import Loop
from qconform.reference.operands import Operand
from qconform.reference.rules import Rules, Step

_HEADROOM = 20


@Step
def addition(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """The codes of the sum, not yet saturated."""
    first, second = np.broadcast_arrays(a.steps, f64(b.steps) * f64(b.scale))
    return f64(nearest(exact_steps(first, a.scale, grid.scale, second), rules) + grid.zero_point)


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
        return f64(nearest(f64(a.steps) * first + f64(b.steps) * second, rules) + grid.zero_point)


_register_short_multipliers(21)
_register_short_multipliers(22)


@addition.convention("added-on-common-scale")
def _common_scale(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """Each operand is shifted left by 20 bits and brought to a common scale, and their sum to the output's, by three
    fixed-point products that each round twice. This moves values beside a tie."""
    common = 2 * f64(np.maximum(a.scale, b.scale))

    def times(values: Array, factor: Array) -> Array:
        return nearest(multiply_twice_rounded(i64(values), factor, rules), rules)

    first, second = (times(x.steps * f32(2**_HEADROOM), f64(x.scale) / common) for x in (a, b))
    return f64(times(first + second, common / (f64(grid.scale) * 2**_HEADROOM)) + grid.zero_point)


@addition.convention("operands-rounded-separately")
def _separately(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """Each operand is rounded to the output scale before they are added, so the sum can be a whole step off."""
    steps = (rules[requantization](scaled_steps(x), grid, rules)[0] for x in (a, b))
    return f64(sum(nearest(f64(part), rules) for part in steps) + grid.zero_point)


@addition.convention("zero-points-folded-into-sum")
def _folded(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """The stored codes are multiplied by float32 ratios of the scales and added to one constant that holds all three
    zero points, so an odd output zero point flips ties and large ones cost precision."""
    if loop.holds_first:
        a, b = b, a
    first, second, add = f32(a.scale / grid.scale), f32(b.scale / grid.scale), rules[multiply_add]
    constant = f32(grid.zero_point - add(first, a.zero_point, f32(second * b.zero_point)))
    return nearest(add(f32(a.codes), first, add(f32(b.codes), second, constant)), rules)


@addition.convention("sum-by-inverse-scales")
def _sum_by_inverses(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """Scales are given as their float32 reciprocals, and each operand is multiplied by a ratio of those, which moves
    values beside a tie."""
    factors = (f32(1) / grid.scale) / (f32(1) / f32([a.scale, b.scale]))
    first, second = rules[paired](a, b, factors)
    return f32(nearest(f32(first + second), rules) + grid.zero_point)


@Step
def paired(a: Operand, b: Operand, factors: Array) -> tuple[Array, Array]:
    return f32(a.steps * factors[0]), f32(b.steps * factors[1])


@paired.convention("scales-swapped-in-broadcast", fault=True, advice="Give the larger tensor first.")
def _swapped(a: Operand, b: Operand, factors: Array) -> tuple[Array, Array]:
    """If the first operand is the smaller, the two change places but their multipliers do not."""
    return paired.standard(a, b, factors[::-1] if a.codes.size < b.codes.size else factors)


@Step
def multiplication(a: Operand, b: Operand, grid: Grid, rules: Rules) -> Array:
    return requantized(Scaled(f32(a.steps * b.steps), a.scale, b.scale), grid, rules, nearest)


@multiplication.convention("product-by-inverse-scales")
def _product_by_inverses(a: Operand, b: Operand, grid: Grid, rules: Rules) -> Array:
    """Scales are given as their float32 reciprocals. One operand is brought to the output scale and the other to its
    real value before they are multiplied, which moves values beside a tie."""
    one = f32(1)
    first, second = rules[paired](a, b, f32([(one / grid.scale) / (one / a.scale), one / (one / b.scale)]))
    return clamped(nearest(f32(first * second), rules) + grid.zero_point, grid, rules)


@Step
def scalar_addition(x: Operand, scalar: Array, whole_steps: float, grid: Grid, rules: Rules) -> Array:
    steps = exact_steps(x.steps, x.scale, grid.scale, f64(scalar))
    return clamped(nearest(steps, rules) + grid.zero_point, grid, rules)


@scalar_addition.convention("scalar-rounded-to-input-steps")
def _scalar_rounded(x: Operand, scalar: Array, whole_steps: float, grid: Grid, rules: Rules) -> Array:
    """The scalar is rounded to whole steps of the input before it is added, and the sum is rounded again."""
    return requantized(replace(scaled_steps(x), sums=f64(x.steps) + whole_steps), grid, rules, nearest)
