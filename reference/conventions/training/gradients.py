"""Where the straight-through estimator lets the gradient pass, and what it gives a learned scale."""

import math
from dataclasses import dataclass, replace

import numpy as np

from qconform.reference.conventions.codes.division import count_steps
from qconform.reference.conventions.codes.encoding import grid_in_use, origin, subnormals
from qconform.reference.conventions.codes.rounding import nearest
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.tensors.grid import Grid


@Step
def gradient_mask(x: Array, unclipped: Array, grid: Grid) -> Array:
    return (unclipped >= grid.qmin) & (unclipped <= grid.qmax)


@gradient_mask.convention("gradient-mask-before-rounding")
def _unrounded(x: Array, unclipped: Array, grid: Grid) -> Array:
    """The gradient stops at the ends of the real range, half a step before the rounded code leaves it."""
    return (x >= grid.low) & (x <= grid.high)


@gradient_mask.convention(
    "gradient-not-masked",
    fault=True,
    advice="Clip x to the range first if clipped values should get no gradient.",
)
def _everywhere(x: Array, unclipped: Array, grid: Grid) -> Array:
    """The gradient passes everywhere, also where the output is clipped and no longer depends on x."""
    return np.ones(x.shape, bool)


@gradient_mask.convention("gradient-mask-includes-outer-ties")
def _outer_ties(x: Array, unclipped: Array, grid: Grid) -> Array:
    """The gradient passes up to half a step beyond either end, also on a tie that rounds out of the range."""
    position = f64(f32(x / grid.scale)) + grid.zero_point
    return (position >= grid.qmin - 0.5) & (position <= grid.qmax + 0.5)


@dataclass(frozen=True)
class Position:
    """Where the backward pass of a learned quantizer finds x on the grid."""

    x: Array
    grid: Grid
    #: x in steps, before and after rounding.
    steps: Array
    rounded: Array
    #: The ends of the range, counted as `steps` is.
    low: Array
    high: Array


@Step
def backward_grid(grid: Grid) -> Grid:
    return grid


@backward_grid.convention(
    "backward-zero-point-truncated", fault=True, advice="Use unsigned codes, whose zero point is never negative."
)
def _truncated(grid: Grid) -> Grid:
    """The backward pass rounds the zero point by adding 0.5 and truncating, so a negative one is 1 too high, and
    the gradients belong to a range one step below the one that was output."""
    return replace(grid, zero_point=f32(np.trunc(grid.zero_point + f32(0.5))))


@Step
def backward_origin(x: Array, grid: Grid, rules: Rules) -> tuple[Array, Array, Array]:
    return rules[origin](x, grid)


@backward_origin.convention("backward-adds-zero-point-first", excludes=("zero-point-before-rounding",))
def _zero_point_first(x: Array, grid: Grid, rules: Rules) -> tuple[Array, Array, Array]:
    """The backward pass adds the zero point before rounding and the forward pass after, so at a tie the
    gradient can be that of a code that was not output."""
    return x, grid.zero_point, f32(0)


def locate(x: Array, grid: Grid, rules: Rules) -> Position:
    used, x = rules[backward_grid](grid_in_use(grid, rules)), rules[subnormals](x)
    values, before, after = rules[backward_origin](x, used, rules)
    steps = count_steps(values, before, grid, used, rules)
    return Position(x, used, steps, nearest(steps, rules), f32(grid.qmin) - after, f32(grid.qmax) - after)


@Step
def learned_mask(at: Position) -> Array:
    return (at.steps > at.low) & (at.steps < at.high)


@learned_mask.convention("end-codes-count-as-inside")
def _inclusive(at: Position) -> Array:
    """A value whose x / scale is exactly an end of the range counts as inside: x gets its gradient, and the
    scale gets 0 in place of that end."""
    return ~((at.steps < at.low) | (at.steps > at.high))


@learned_mask.convention("range-ends-count-as-inside")
def _inclusive_real(at: Position) -> Array:
    """x itself is compared with the ends of the real range, and counts as inside when it equals one."""
    return _unrounded(at.x, at.rounded, at.grid)


@learned_mask.convention("gradient-mask-after-rounding", redefines=True)
def _rounded(at: Position) -> Array:
    """A value counts as inside if its rounded code is in range, so for half a step past either end x keeps its
    gradient, and the scale gets the rounding error in place of that end."""
    return (at.rounded >= at.low) & (at.rounded <= at.high)


@Step
def clipped_end(at: Position) -> Array:
    """The code that a value outside the range is clipped to."""
    return np.where(at.steps > (at.low + at.high) / 2, f32(at.grid.qmax), f32(at.grid.qmin))


@clipped_end.convention("backward-int64-overflow", fault=True, advice="Clip x to the range before quantizing.")
def _overflow(at: Position) -> Array:
    """The backward pass converts the code to int64 before clamping it, so from 2^63 up, and for infinity, the
    scale gets the gradient of the lowest code."""
    return np.where(at.steps >= 2.0**63, f32(at.grid.qmin), clipped_end.standard(at))


@Step
def clipped_slope(end: Array, grid: Grid) -> Array:
    return f32(end - grid.zero_point)


@clipped_slope.convention(
    "step-gradient-ignores-zero-point", fault=True, advice="Learn the scale with a zero point of 0 only."
)
def _end_alone(end: Array, grid: Grid) -> Array:
    """A clipped value gives the scale a gradient of qmin or qmax, though its output is that code minus the zero
    point, times the scale."""
    return end


@Step
def inner_slope(at: Position) -> Array:
    return f32(np.minimum(np.maximum(at.rounded, at.low), at.high) - at.steps)


@inner_slope.convention("step-gradient-from-clipped-only", redefines=True)
def _clipped_only(at: Position) -> Array:
    """The range is learned, not the scale: only clipped values move it, and the rounding error inside does not."""
    return np.zeros_like(at.steps)


@Step
def slope_choice(inside: Array, inner: Array, clipped: Array) -> Array:
    return np.where(inside, inner, clipped)


@slope_choice.convention(
    "step-gradient-masked-by-product", fault=True, advice="Replace infinities in x with large finite values."
)
def _by_product(inside: Array, inner: Array, clipped: Array) -> Array:
    """The term for values inside the range is multiplied by a mask, not selected, so one infinite input makes
    the scale's gradient NaN, though the output is finite."""
    return f32(inside * inner + ~inside * clipped)


@Step
def empty_sum(scale: Array) -> Array:
    """The gradient of a parameter that no value uses."""
    return np.zeros_like(scale)


@empty_sum.convention("empty-input-gradient-is-step", fault=True, advice="Skip the quantizer for an empty batch.")
def _scale_itself(scale: Array) -> Array:
    """For an empty input, the scale itself is returned as its gradient."""
    return scale


@Step
def channel_view(shape: tuple[int, ...], axis: int) -> tuple[tuple[int, ...], int]:
    """The shape in which a tensor is quantized, and its channel axis."""
    return shape, axis


@channel_view.convention(
    "channels-by-reshape", fault=True, advice="Move the channel axis to the front before quantizing."
)
def _leading_blocks(shape: tuple[int, ...], axis: int) -> tuple[tuple[int, ...], int]:
    """The tensor is reshaped to one row a channel without a transpose, so unless the channels come first, values
    get the scales of other channels."""
    return (shape[axis], math.prod(shape[:axis] + shape[axis + 1 :])), 0
