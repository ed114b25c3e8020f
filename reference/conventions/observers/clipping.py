"""Choosing a clipping threshold from a histogram of magnitudes. Thresholds are counted in bins."""

import functools
import math
from typing import NamedTuple

import numpy as np

from qconform.reference.core.arrays import Array
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.floats import gamma


@Step
def percentile_in_bin(index: int) -> float:
    return index + 0.5


@percentile_in_bin.convention("percentile-one-bin-low", fault=True, advice="Use more bins, so that one matters less.")
def _bin_before(index: int) -> float:
    """The threshold is the middle of the bin before the one that holds the percentile. It clips more than was
    asked for, and is negative if the percentile is in the first bin."""
    return index - 0.5


def percentile_thresholds(cumulative: Array, percentile: float, rules: Rules) -> list[float]:
    """The middle of the first bin that reaches the percentile; then others, if float32 shares could pick them."""
    goal = cumulative[-1] * percentile / 100
    found = np.searchsorted(cumulative, [goal, goal * (1 - gamma(4)), min(goal * (1 + gamma(4)), cumulative[-1])])
    return [rules[percentile_in_bin](int(index)) for index in found]


class Search(NamedTuple):
    """The candidates are numbers of bins to keep, from `first` to `last`."""

    first: int
    last: int
    levels: int
    even: bool


@Step
def divergence_candidates(bins: int, levels: int) -> tuple[int, int]:
    return levels, bins


@divergence_candidates.convention("divergence-search-in-upper-half", redefines=True)
def _upper_half(bins: int, levels: int) -> tuple[int, int]:
    """Only thresholds in the upper half of the histogram are tried, so one outlier can hold the range open."""
    return max((bins - 1) // 2, levels), bins


@Step
def last_candidate(last: int) -> int:
    return last


@last_candidate.convention(
    "divergence-search-always-clips", fault=True, advice="Use the largest magnitude for data with few distinct values."
)
def _never_all(last: int) -> int:
    """Keeping every bin is never tried. With no other filled bin to try, the threshold falls to the last filled
    bin below them, or to the first bin, and the largest values are clipped to it."""
    return last - 1


@Step
def level_layout(largest_code: int) -> tuple[int, bool]:
    """How many levels the kept bins merge into, and whether they share the bins evenly."""
    return largest_code + 1, True


@level_layout.convention("leftover-bins-join-last-level", redefines=True)
def _whole_bins(largest_code: int) -> tuple[int, bool]:
    """Bins merge into 127 levels (for int8), not 128, of equal whole numbers of bins; the last takes the rest."""
    return largest_code, False


def divergence_thresholds(cumulative: Array, largest_code: int, rules: Rules) -> list[float]:
    """The threshold of least divergence; then others that float32 sums could not tell from it."""
    levels, even = rules[level_layout](largest_code)
    first, last = rules[divergence_candidates](len(cumulative), levels)
    return _least_divergent(cumulative.tobytes(), Search(first, rules[last_candidate](last), levels, even))


@functools.lru_cache(maxsize=256)
def _least_divergent(packed: bytes, search: Search) -> list[float]:
    below = np.append(0.0, np.frombuffer(packed))
    counts = np.diff(below)
    kept = np.arange(search.first, search.last + 1)
    kept = kept[counts[kept - 1] > 0]
    if not kept.size:
        return [float(np.flatnonzero(counts[: search.first + 1]).max(initial=0)) + 0.5]
    scores = divergences(below, kept, search.levels, search.even)
    near = kept[scores <= scores.min() + gamma(8) * 2 * math.log(below[-1] + 1)]
    return [float(bins) for bins in near[::-1]]


def divergences(below: Array, kept: Array, levels: int, even: bool) -> Array:
    """KL(P || Q) for each number of bins kept. `below` counts the values under each edge.

    P is the kept bins, with all clipped values added to the last. Q merges the kept bins into `levels`, and
    spreads each level evenly over its filled bins.
    """
    counts, total = np.diff(below), below[-1]
    level = np.arange(levels + 1)
    edges = kept[:, None] * level // levels if even else kept[:, None] // levels * level
    edges[:, -1] = kept
    mass = np.diff(below[edges])
    filled = np.diff(np.append(0, np.cumsum(counts > 0))[edges])
    log_q = np.log(np.where(mass > 0, mass / np.maximum(filled, 1), 1.0))
    clipped = total - below[kept]
    last = counts[kept - 1] + clipped
    own = np.append(0.0, np.cumsum(counts * np.log(np.where(counts > 0, counts, 1.0))))[kept - 1] + last * np.log(last)
    cross = (mass * log_q).sum(axis=1) + clipped * log_q[:, -1]
    return np.asarray((own - cross) / total + np.log(below[kept] / total))
