"""Rounding a float to an integer."""

from collections.abc import Callable

import numpy as np

from qconform.reference.core.arrays import Array
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics import integers

VECTOR_WIDTHS = (4, 8, 16, 32, 64)

Rounder = Callable[[Array], Array]


#: The tie rules that are not to even are built on it.
half_up = Step(integers.half_up)


@half_up.convention("round-by-adding-half")
def _add_half(values: Array) -> Array:
    """Rounding adds 0.5 in float arithmetic and cuts off the fraction, so 0.49999997 becomes 1."""
    return np.asarray(np.floor(values + np.full_like(values, 0.5)))


@Step
def tie_rule(values: Array, up: Rounder) -> Array:
    return np.asarray(np.rint(values))


@tie_rule.convention("ties-away-from-zero")
def _ties_away(values: Array, up: Rounder) -> Array:
    """Ties round away from zero, not to even: 2.5 becomes 3 and -2.5 becomes -3."""
    return np.asarray(np.copysign(up(np.abs(values)), values))


@tie_rule.convention("ties-toward-positive")
def _ties_up(values: Array, up: Rounder) -> Array:
    """Ties round toward plus infinity, not to even: 2.5 becomes 3 and -2.5 becomes -2."""
    return up(values)


@Step
def loop_tail(values: Array, rounded: Array) -> Array:
    return rounded


def in_tail(shape: tuple[int, ...], width: int) -> Array:
    """Mark the elements left over after the last whole vector of a flat loop."""
    size = int(np.prod(shape))
    return (np.arange(size) >= size - size % width).reshape(shape)


def _register_tail(width: int) -> None:
    @loop_tail.convention(
        f"tail-of-{width}-ties-away",
        description=f"Elements after the last whole block of {width} take a scalar path that rounds exactly, "
        "ties away from zero, so equal inputs can get different codes.",
    )
    def _tail(values: Array, rounded: Array) -> Array:
        return np.where(in_tail(np.shape(values), width), integers.half_away(values), rounded)


for _width in VECTOR_WIDTHS:
    _register_tail(_width)


def nearest(values: Array, rules: Rules) -> Array:
    """Round to the nearest integer, keeping the float type.

    >>> nearest(np.float32([0.5, 2.5, -2.5]), Rules.named("ties-away-from-zero")).tolist()
    [1.0, 3.0, -3.0]
    """
    return rules[tie_rule](values, rules[half_up])


def nearest_in_loop(values: Array, rules: Rules) -> Array:
    """`nearest` as a kernel applies it to a whole tensor, where the end of the loop may differ."""
    return rules[loop_tail](values, nearest(values, rules))
