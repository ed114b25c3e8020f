"""Comparing outputs, element by element."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.expected import Expected, Outputs


@dataclass(frozen=True)
class Tolerance:
    """What a spec allows its float outputs on top of their derived bounds."""

    atol: float = 0.0
    rtol: float = 0.0
    reason: str = ""

    def __bool__(self) -> bool:
        return bool(self.atol or self.rtol)


def distance(expected: Array, actual: Array) -> Array:
    """The absolute difference. Equal infinities and two NaNs are 0 apart; NaN is infinitely far from the rest."""
    with np.errstate(all="ignore"):
        left, right = f64(expected), f64(actual)
        gap = np.abs(left - right)
    if np.isnan(gap).any():
        same = (left == right) | (np.isnan(left) & np.isnan(right))
        gap = np.where(np.isnan(gap), np.where(same, 0.0, np.inf), gap)
    return np.asarray(gap)


def allowance(expected: Expected, tolerance: Tolerance) -> Array:
    """The largest error that passes. It is finite, and under half a step."""
    allowed = f64(expected.bound)
    if tolerance and expected.value.dtype.kind == "f":
        with np.errstate(all="ignore"):
            allowed = np.fmax(allowed, tolerance.atol + tolerance.rtol * np.abs(f64(expected.value)))
    if expected.scale is not None:
        allowed = np.minimum(allowed, f64(expected.scale) * 0.499)
    return np.where(np.isfinite(allowed), allowed, 0.0)


def misses(expected: Expected, actual: Array, tolerance: Tolerance, unjudged: Array | None) -> Array:
    """Mark the elements that are neither right nor within their bound. The shapes must be equal."""
    if expected.value.dtype.kind in "iu" and expected.other is None and not np.any(expected.bound):
        wrong = expected.value != actual
    else:
        gap = distance(expected.value, actual)
        if expected.other is not None:
            gap = np.minimum(gap, distance(expected.other, actual))
        wrong = gap > allowance(expected, tolerance)
    return np.asarray(wrong if unjudged is None else wrong & ~unjudged)


def count_misses(candidate: Outputs, truth: Outputs, actual: Mapping[str, Array], tolerance: Tolerance) -> int:
    """How many elements `candidate` fails to reproduce. Only the ground truth may leave an element unjudged."""
    total = 0
    for name, values in actual.items():
        if candidate[name].value.shape == values.shape:
            unjudged = truth[name].unjudged if truth[name].value.shape == values.shape else None
            total += int(np.count_nonzero(misses(candidate[name], values, tolerance, unjudged)))
        else:
            total += max(values.size, candidate[name].value.size, 1)
    return total
