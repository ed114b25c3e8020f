"""Comparing outputs, element by element."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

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
    """The radius of the intervals, once a spec's tolerance has widened them."""
    if tolerance and expected.value.dtype.kind == "f":
        with np.errstate(all="ignore"):
            asked = tolerance.atol + tolerance.rtol * np.abs(f64(expected.value))
        expected = replace(expected, radius=np.fmax(expected.radius, asked))
    return f64(expected.radius)


def misses(expected: Expected, actual: Array, tolerance: Tolerance, unjudged: Array | None) -> Array:
    """Mark the elements that lie in none of their intervals. The shapes must be equal."""
    radius = allowance(expected, tolerance)
    are_points = all(centre.dtype.kind in "iu" for centre in expected.centres) and not radius.any()
    if are_points:  # this is much faster
        outside = (centre != actual for centre in expected.centres)
    else:
        outside = (distance(centre, actual) > radius for centre in expected.centres)
    wrong = reduce(np.logical_and, outside)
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
