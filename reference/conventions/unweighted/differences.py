"""Subtracting two tensors of codes that have scales of their own, and squaring their difference."""

from dataclasses import replace

import numpy as np

from qconform.reference.conventions.codes.rounding import nearest
from qconform.reference.conventions.kernels.floating import clamped
from qconform.reference.conventions.kernels.requantization import multiply_twice_rounded
from qconform.reference.conventions.unweighted.binary import (
    addition,
    joined_on_common_scale,
    paired,
)
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.fixed_point import i64
from qconform.reference.numerics.rational import exact_total, rational
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.loops import Loop
from qconform.reference.tensors.kernels.operands import Operand


@Step
def subtraction(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    return rules[addition](a, replace(b, codes=-f32(b.codes), zero_point=-b.zero_point), grid, loop, rules)


@subtraction.convention("subtracted-on-common-scale")
def _on_common_scale(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """Each operand is shifted left by 20 bits (15 for int16) and brought to a common scale, and their difference to
    the output's, by three fixed-point products that each round twice. This moves values beside a tie."""
    return joined_on_common_scale(np.subtract, a, b, grid, loop, rules)


@subtraction.convention("subtrahend-not-rescaled", fault=True, advice="Keep subtractions in float.")
def _not_rescaled(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """The multipliers are those of a product: the first operand is brought to the output's scale, and the second only
    to its real value. The difference is right only if the output scale is 1."""
    one = f32(1)
    first, second = rules[paired](a, b, f32([(one / grid.scale) / (one / a.scale), one / (one / b.scale)]))
    return clamped(nearest(f32(first - second), rules) + grid.zero_point, grid, rules)


@Step
def squaring(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    first, second = i64(a.steps), i64(b.steps)
    a_scale, b_scale, y_scale = map(rational, (a.scale, b.scale, grid.scale))
    steps = exact_total(
        (first**2, a_scale**2 / y_scale),
        (first * second, -2 * a_scale * b_scale / y_scale),
        (second**2, b_scale**2 / y_scale),
    )
    return clamped(nearest(steps, rules) + grid.zero_point, grid, rules)


@squaring.convention("squared-on-common-scale")
def _squared_on_common_scale(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """Each operand is rounded to 1/64 of the larger input scale, or for int16 to twice that scale, before the
    difference is squared. The square magnifies that rounding, and is requantized by a fixed-point product that rounds
    twice."""
    common, room = 2 * f64(np.maximum(a.scale, b.scale)), 7 if a.codes.itemsize == 1 else 0
    first, second = (
        i64(nearest(multiply_twice_rounded(i64(x.steps) << room, f64(x.scale) / common, rules), rules)) for x in (a, b)
    )
    steps = multiply_twice_rounded((first - second) ** 2, common**2 / (f64(grid.scale) * 4**room), rules)
    return clamped(nearest(steps, rules) + grid.zero_point, grid, rules)
