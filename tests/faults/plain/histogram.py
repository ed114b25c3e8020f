"""An observer that keeps only counts, and moves them by their bins' middles when its span grows."""

import numpy as np

from faults.plain.base import F, wide
from faults.plain.observers import Observer


def running(values):
    return np.append(0.0, np.cumsum(values))


class Histogram(Observer):
    """Its state is the two ends of the span, and the counts."""

    def values(self):
        values = wide(self.batch[np.isfinite(self.batch)])
        return values if self.method == "l2" else np.abs(values)

    def count(self, values, low, high, weights=None):
        places = np.nan_to_num((values - low) / (high - low) * self.bins)
        return np.bincount(np.clip(places, 0, self.bins - 1).astype(int), weights, self.bins).astype(float)

    def middles(self, low, high):
        return low + (np.arange(self.bins) + 0.5) * (high - low) / self.bins

    def grow(self, low, high):
        """The old counts in the bins of a new span."""
        return self.count(self.middles(*self.state[:2]), low, high, self.state[2])

    def span(self, values):
        low, high = values.min() if self.method == "l2" else 0.0, values.max()
        return (low, high) if self.state is None else (min(low, self.state[0]), max(high, self.state[1]))

    def observe(self, values):
        low, high = self.span(values)
        self.state = low, high, self.count(values, low, high) + (0 if self.state is None else self.grow(low, high))

    def clipping_error(self, middles, counts, bottom, top):
        n, first, second = (running(counts * middles**power) for power in range(3))
        i, j = np.searchsorted(middles, bottom), np.searchsorted(middles, top)
        below = second[i] - 2 * bottom * first[i] + bottom**2 * n[i]
        above = second[-1] - second[j] - 2 * top * (first[-1] - first[j]) + top**2 * (n[-1] - n[j])
        return below / n[-1], above / n[-1]

    def rounding_error(self, scale):
        return scale**2 / 12

    def least_squares(self, low, high, counts):
        shares = 0.95 ** np.arange(-1, 90)
        lows, highs = (ends.ravel() for ends in np.meshgrid(low * shares, high * shares))
        scale, zero_point = map(wide, self.parameters(lows, highs))
        margin = (high - low) / self.bins / 2  # a bin's values may all lie at its outer edge
        ends = (self.qmin - zero_point) * scale + margin, (self.qmax - zero_point) * scale - margin
        best = np.argmin(sum(self.clipping_error(self.middles(low, high), counts, *ends)) + self.rounding_error(scale))
        return lows[best], highs[best]

    def percentile_bins(self, counts):
        return np.argmax(np.cumsum(counts) >= self.percentile / 100 * counts.sum()) + 0.5

    def levels(self):
        return self.qmax - self.centre() + 1

    def clipped(self, counts, kept):
        return counts.sum() - running(counts)[kept]

    def divergences(self, counts, kept):
        """KL(P || Q) for each number of bins kept. A filled bin of Q holds the mean of its level's filled bins."""
        edges = np.arange(self.levels() + 1) * kept[:, None] // self.levels()
        mass, filled = (np.diff(running(values)[edges]) for values in (counts, counts > 0))
        log_q = np.log(np.where(mass > 0, mass / filled, 1))
        clipped, inside = self.clipped(counts, kept), mass.sum(1)
        last = counts[kept - 1] + clipped
        p_log_p = running(counts * np.log(np.where(counts > 0, counts, 1)))[kept - 1] + last * np.log(last)
        p_log_q = self.sum(mass * log_q) + clipped * log_q[:, -1]
        return (p_log_p - p_log_q) / (inside + clipped) + np.log(inside / (inside + clipped))

    def divergence_bins(self, counts):
        kept = np.flatnonzero(counts) + 1
        kept = kept[kept >= self.levels()]
        return kept[np.argmin(self.divergences(counts, kept))] if kept.size else self.bins

    def choose(self, low, high, counts):
        if self.method == "l2":
            return self.least_squares(low, high, counts)
        bins = self.percentile_bins(counts) if self.method == "percentile" else self.divergence_bins(counts)
        return 0.0, bins * high / self.bins

    def step(self):
        if self.enabled and self.training and self.values().size:
            self.observe(self.values())
        low, high, counts = self.state or (0.0, 0.0, np.zeros(self.bins))
        state = {"min": F(low), "max": F(high), "cumulative": np.cumsum(counts)}
        return state | self.report(*self.choose(low, high, counts))


OPS = {"observe_histogram": Histogram}
