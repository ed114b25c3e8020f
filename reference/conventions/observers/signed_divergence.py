"""Choosing a clipping threshold by divergence, from a histogram of signed values. Thresholds are counted in bins."""

import functools

import numpy as np

from qconform.reference.conventions.observers.binning import Histogram
from qconform.reference.conventions.observers.clipping import divergence_thresholds
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.floats import gamma

#: The count that an empty bin is given, so that no logarithm is infinite.
_SMOOTHING = 1e-4


@Step
def least_divergence(histogram: Histogram, cumulative: Array, largest_code: int, rules: Rules) -> list[float]:
    return divergence_thresholds(cumulative, largest_code, rules)


@least_divergence.convention("divergence-of-signed-values", redefines=True)
def _signed(histogram: Histogram, cumulative: Array, largest_code: int, rules: Rules) -> list[float]:
    """The search counts signed values, and keeps one bin more above 0 than below. Each level takes a whole number of
    bins, the leftover bins count as empty, and a level's count is shared among its bins in whole numbers."""
    return _least_divergent(f32(np.concatenate(histogram.batches)).tobytes(), histogram.bins, largest_code + 1)


@functools.lru_cache(maxsize=16)
def _least_divergent(packed: bytes, bins: int, levels: int) -> list[float]:
    values = np.frombuffer(packed, np.float32)
    top = np.abs(values).max()
    inner_edges = f32(np.linspace(-top, top, 2 * bins + 1))[1:-1]
    counts = np.bincount(np.searchsorted(inner_edges, values, side="right"), minlength=2 * bins)
    kept = np.arange(levels, bins + 1)
    found = [_divergence(counts, bins - each, bins + each + 1, 2 * levels) for each in kept.tolist()]
    scores, sizes = np.transpose(found)
    best = scores.argmin()
    # The target's float32 sums cannot tell these from the least.
    near = kept[np.argsort(scores, kind="stable")][np.sort(scores) <= scores[best] + gamma(16) * (1 + sizes[best])]
    lowest, highest = f64([values.min(), values.max()]) * bins / top
    return [max(abs(max(-each, lowest)), abs(min(each + 1, highest))) for each in near.tolist()]


def _divergence(counts: Array, start: int, end: int, levels: int) -> tuple[float, float]:
    """KL(P || Q) for the bins from `start` to `end`, and the sum of the sizes of its terms."""
    inside = counts[start:end]
    p, q, covered = inside.copy(), np.zeros_like(inside), len(inside) // levels * levels
    p[0] += counts[:start].sum()
    p[-1] += counts[end:].sum()
    mass, filled = (each[:covered].reshape(levels, -1).sum(axis=1) for each in (inside, p > 0))
    mass[-1] += inside[covered:].sum()
    q[:covered] = np.where(filled, mass // np.maximum(filled, 1), 0).repeat(covered // levels)
    if not q.any():
        return np.inf, 0.0
    p, q = _shares(p), _shares(q)
    terms = p * np.log(p / q)
    return float(terms.sum()), float(np.abs(terms).sum())


def _shares(counts: Array) -> Array:
    filled = np.count_nonzero(counts)
    smooth = np.where(counts, counts - _SMOOTHING * (len(counts) - filled) / filled, _SMOOTHING)
    return f64(smooth / smooth.sum())
