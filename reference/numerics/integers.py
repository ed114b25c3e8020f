"""Rounding floats to integers, and keeping those in a register. The results are floats too."""

from collections.abc import Callable

import numpy as np

from qconform.reference.core.arrays import Array, f64


def half_up(values: Array) -> Array:
    """The nearest integer, a tie going up."""
    below = np.floor(values)
    return np.asarray(below + (values - below >= 0.5))


def half_away(values: Array) -> Array:
    """C's `round`."""
    return np.asarray(np.copysign(half_up(np.abs(values)), values))


def _half_odd(values: Array) -> Array:
    even = np.rint(values)
    return np.where(np.abs(values - even) == 0.5, 2 * values - even, even)


def _half_then_trunc(values: Array) -> Array:
    return np.where(values >= -0.5, half_up(values), 1 - half_up(-values))


#: The ways to round to an integer, with what each does in words.
ROUNDINGS: dict[str, tuple[Callable[[Array], Array], str]] = {
    "half_even": (np.rint, "to nearest, ties to even"),
    "half_away": (half_away, "to nearest, ties away from zero"),
    "half_up": (half_up, "to nearest, ties up"),
    "half_to_zero": (lambda values: np.copysign(half_up(-np.abs(values)), values), "to nearest, ties toward zero"),
    "half_down": (lambda values: -half_up(-values), "to nearest, ties down"),
    "half_odd": (_half_odd, "to nearest, ties to odd"),
    "trunc": (np.trunc, "toward zero"),
    "floor": (np.floor, "down"),
    "ceil": (np.ceil, "up"),
    "half_then_trunc": (_half_then_trunc, "as (int) (v + 0.5)"),
}


def wrapped(values: Array, bits: Array | int) -> Array:
    """What is left of integers in a signed register of so many bits."""
    half = np.exp2(f64(bits) - 1)
    return f64((values + half) % (2 * half) - half)


def saturated(values: Array, bits: Array | int) -> Array:
    half = np.exp2(f64(bits) - 1)
    return f64(np.clip(values, -half, half - 1))
