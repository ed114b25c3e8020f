"""Dividing x by the scale: in which precision, or by which multiplication."""

from collections.abc import Callable

import numpy as np

from qconform.reference.conventions.codes.rounding import in_tail
from qconform.reference.conventions.codes.scale_limits import threshold_guard
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.floats import fma
from qconform.reference.tensors.grid import BlockScale, Grid, along_axis

#: From x, a shift, and the grid as it was given and as it is used, to `x / scale + shift`, not yet rounded.
Divider = Callable[[Array, Array, Grid, Grid, Rules], Array]
#: From the grid as it was given and as it is used, to what x is multiplied by.
_Factor = Callable[[Grid, Grid, Rules], Array]


def count_steps(x: Array, shift: Array, given: Grid, used: Grid, rules: Rules) -> Array:
    return rules[multiplied_or_divided](x, shift, given, used, rules)


def count_steps_in_kernel(x: Array, shift: Array, grid: Grid, rules: Rules) -> Array:
    """A kernel's own quantizer stays in float32."""
    in_float32 = rules.only((scale_and_shift, multiply_add, threshold_guard))
    return rules[multiplied_or_divided](x, shift, grid, grid, in_float32)


def dividing(steps: Callable[[Array, Grid], Array]) -> Divider:
    """From another way to compute x / scale. The shift is added in its precision."""

    def divide(x: Array, shift: Array, given: Grid, used: Grid, rules: Rules) -> Array:
        counted = steps(x, used)
        return np.asarray(counted + shift, counted.dtype)

    return divide


@Step
def quotient(x: Array, scale: Array, shift: Array) -> Array:
    return f32(x / scale + shift)


@quotient.convention("divided-in-float64")
def _in_float64(x: Array, scale: Array, shift: Array) -> Array:
    """x is divided by the scale in float64, so a quotient that float32 would round onto a tie stays beside it."""
    return np.asarray(f64(x) / f64(scale) + f64(shift))


@Step
def written_scale(divide: Divider, scale: BlockScale, axis: int | None) -> Divider:
    """`scale` is as the params have it, before it is rounded to float32."""
    return divide


@written_scale.convention("divided-by-float64-scale")
def _unrounded(divide: Divider, scale: BlockScale, axis: int | None) -> Divider:
    """x is divided in float64 by a scale that was never rounded to float32, such as a Python 0.1, which moves values
    beside a tie."""
    return dividing(lambda x, grid: np.asarray(f64(x) / along_axis("scale", f64(scale), np.shape(x), axis)))


@Step
def multiplied_or_divided(x: Array, shift: Array, given: Grid, used: Grid, rules: Rules) -> Array:
    return rules[quotient](x, used.scale, shift)


def _multiplier(name: str) -> Callable[[_Factor], None]:
    """Register the convention that x is multiplied by what the decorated function gives."""

    def register(factor: _Factor) -> None:
        @multiplied_or_divided.convention(name, description=factor.__doc__ or "")
        def _multiplied(x: Array, shift: Array, given: Grid, used: Grid, rules: Rules) -> Array:
            steps = rules[scale_and_shift](x, factor(given, used, rules), shift, rules)
            return rules[tail_scaling](steps, x, used.scale, shift)

    return register


@_multiplier("multiply-by-reciprocal")
def _reciprocal(given: Grid, used: Grid, rules: Rules) -> Array:
    """x is multiplied by the float32 reciprocal of the scale, not divided, which moves values beside a tie."""
    return f32(f32(1) / used.scale)


@_multiplier("multiply-by-steps-over-range")
def _steps_over_range(given: Grid, used: Grid, rules: Rules) -> Array:
    """x is multiplied by steps / (max - min), not divided by the scale, which moves values beside a tie."""
    return f32(given.steps / (given.high - given.low))


@_multiplier("multiply-by-code-over-range-end")
def _code_over_range_end(given: Grid, used: Grid, rules: Rules) -> Array:
    """x is multiplied by the smaller of qmin / min and qmax / max, not divided by the scale, which moves values
    beside a tie."""
    below, above = f32(given.qmin) - given.zero_point, f32(given.qmax) - given.zero_point
    return f32(np.fmin(below / given.low, above / given.high))


@_multiplier("multiply-by-reciprocal-threshold")
def _reciprocal_threshold(given: Grid, used: Grid, rules: Rules) -> Array:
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
def tail_scaling(steps: Array, x: Array, scale: Array, shift: Array) -> Array:
    """The step counts of a kernel whose vector loop multiplies, after its scalar loop has done the rest."""
    return steps


@tail_scaling.convention("tail-of-8-divides-in-float64")
def _tail_divides(steps: Array, x: Array, scale: Array, shift: Array) -> Array:
    """Elements after the last whole block of 8 are divided by the scale in float64, so equal inputs beside a tie
    can get different codes."""
    return np.where(in_tail(np.shape(steps), 8), f64(x) / f64(scale) + shift, steps)
