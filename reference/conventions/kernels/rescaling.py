"""Moving codes from one grid to another."""

from dataclasses import replace
from functools import partial

import numpy as np

from qconform.reference.conventions.codes.division import multiply_add
from qconform.reference.conventions.codes.rounding import nearest
from qconform.reference.conventions.kernels.floating import clamped, nearest_in_runs, through_floats
from qconform.reference.conventions.kernels.requantization import Scaled, ratio, requantized
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.loops import Loop
from qconform.reference.tensors.kernels.operands import Operand

_FUSED_QUANTIZER = Rules.named("multiply-by-reciprocal", "zero-point-before-rounding", "fused-multiply-add")
_IN_BLOCKS = Rules.named("multiply-by-reciprocal", "zero-point-premultiplied", "tail-of-8-zero-point-first")
_ADDING_HALF = Rules.named("ties-away-from-zero", "round-by-adding-half", "tail-of-32-ties-away")
_TIES_AWAY = Rules.named("ties-away-from-zero")


def scaled_steps(x: Operand) -> Scaled:
    return Scaled(x.steps, x.scale, f32(1))


@Step
def rescaling(x: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """The codes of `x` on `grid`, as floats."""
    return requantized(scaled_steps(x), grid, rules, partial(nearest_in_runs, loop=loop))


# The next three are whole formulas. No part of one comes nearer to the result than other forms do, so a search that
# changes one step at a time would not pass through the parts.
@rescaling.convention("rescaled-by-fused-quantizer")
def _fused_quantizer(x: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """The code is dequantized, and x * (1 / scale) + zero_point is rounded in one fused float32 operation, which moves
    values beside a tie and lets an odd zero point flip ties."""
    return through_floats(f32, [x], grid, None, _FUSED_QUANTIZER)


@rescaling.convention("rescaled-in-blocks-of-8")
def _in_blocks(x: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """Whole blocks of 8 are dequantized with a premultiplied zero point, and multiplied by 1 / scale. The elements
    after them add the zero point before rounding, so equal inputs can get different codes."""
    return through_floats(f32, [x], grid, loop, _IN_BLOCKS)


@rescaling.convention("rescaled-by-adding-half-in-blocks-of-32")
def _adding_half(x: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """The code is multiplied by a float32 ratio of the scales, and ties round away from zero. Whole blocks of 32 round
    by adding 0.5, so that 0.49999997 becomes 1 there and 0 after them."""
    steps = f32(x.steps * ratio(scaled_steps(x), grid, f32, rules))
    flat = replace(loop, run=x.codes.size)
    return clamped(nearest_in_runs(steps, _ADDING_HALF, flat) + grid.zero_point, grid, rules)


@rescaling.convention("rescaled-by-float64-quantizer")
def _float64_quantizer(x: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """The code is dequantized to float32, and divided by the new scale in float64, which moves values beside a tie."""
    return clamped(nearest(f64(f32(x.steps * x.scale)) / f64(grid.scale), rules) + grid.zero_point, grid, rules)


@rescaling.convention("input-zero-point-scaled-apart")
def _scaled_apart(x: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """The stored code and its zero point are each multiplied by a float32 ratio of the scales before one is taken
    from the other, which moves values beside a tie."""
    factor = ratio(scaled_steps(x), grid, f32, rules)
    steps = rules[multiply_add](f32(x.codes), factor, f32(-x.zero_point * factor))
    return clamped(nearest(steps, rules) + grid.zero_point, grid, rules)


@rescaling.convention("zero-points-folded-into-offset")
def with_folded_offset(x: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """The stored code is multiplied by a float32 ratio of the scales and added to one float32 that holds both zero
    points, so an odd output zero point flips ties and large ones cost precision."""
    factor = f64(x.scale) / f64(grid.scale)
    offset = f64(grid.zero_point) - f64(x.zero_point) * factor
    return clamped(nearest(rules[multiply_add](f32(x.codes), f32(factor), f32(offset)), rules), grid, rules)


@Step
def merged_shift(shift: Array) -> Array:
    return shift


@merged_shift.convention("merged-shift-unsigned", fault=True, advice="Requantize tensors whose zero point is 0.")
def _unsigned_shift(shift: Array) -> Array:
    """The shift that stands for both zero points is clamped to 0..255, so a negative one is lost."""
    return f32(np.clip(shift, 0, 255))


@rescaling.convention("zero-points-merged-into-shift")
def _merged(x: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    """The stored code is multiplied by a ratio of the scales' float32 reciprocals. Both zero points become one shift,
    which is rounded on its own, so the result can be a whole step off."""
    one = f32(1)
    factor = f32(one / ((one / x.scale) / (one / grid.scale)))
    shift = rules[merged_shift](nearest(f32(grid.zero_point - factor * x.zero_point), _TIES_AWAY))
    return clamped(nearest(rules[multiply_add](f32(x.codes), factor, shift), rules), grid, rules)
