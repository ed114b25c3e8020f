"""Squaring the difference of two tensors of codes that have scales of their own."""

from qconform.reference.conventions.floating import clamped
from qconform.reference.conventions.rounding import nearest
from qconform.reference.core.arrays import Array
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.fixed_point import i64
from qconform.reference.numerics.rational import exact_total, rational
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.operands import Operand


@Step
def squaring(a: Operand, b: Operand, grid: Grid, rules: Rules) -> Array:
    first, second = i64(a.steps), i64(b.steps)
    a_scale, b_scale, y_scale = map(rational, (a.scale, b.scale, grid.scale))
    steps = exact_total(
        (first**2, a_scale**2 / y_scale),
        (first * second, -2 * a_scale * b_scale / y_scale),
        (second**2, b_scale**2 / y_scale),
    )
    return clamped(nearest(steps, rules) + grid.zero_point, grid, rules)
