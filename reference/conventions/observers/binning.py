"""The span of a histogram as its stream outgrows it, and what its counts can then be."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.floats import gamma

Span = tuple[float, float]


@Step
def counted_values(batch: Array) -> Array:
    return batch


@counted_values.convention("batch-of-zeros-not-counted", redefines=True)
def _unless_all_zero(batch: Array) -> Array:
    """A batch that is all zeros is left out of the histogram, though zeros in other batches count."""
    return batch if batch.any() else batch[:0]


@Step
def binned(span: Span, counted: Expected, choose: Callable[[], Outputs]) -> tuple[Expected, Outputs]:
    """The counts over this span, and the parameters that are chosen from them."""
    return counted, choose()


@binned.convention("histogram-width-overflows", fault=True, advice="Keep max - min below 3.4e38.")
def _unless_too_wide(span: Span, counted: Expected, choose: Callable[[], Outputs]) -> tuple[Expected, Outputs]:
    """max - min overflows float32, so no value falls into a bin, and the scale is NaN."""
    if np.isfinite(f32(span[1] - span[0])):
        return counted, choose()
    any_integer = Expected.within(np.asarray(0, np.int32), 2.0**32)  # whatever NaN becomes
    return Expected.exact(np.zeros_like(counted.value)), {
        "scale": Expected.exact(f32(np.nan)),
        "zero_point": any_integer,
    }


@Step
def grown_span(old: Span, needed: Span) -> Span:
    return needed


def _whole_parts(old: Span, width: float, parts: int) -> float:
    """`width`, rounded up to whole parts of the old span."""
    part = (old[1] - old[0]) / parts
    return math.ceil(width / part) * part if part > 0 and math.isfinite(width / part) else width


@grown_span.convention("histogram-padded-on-both-sides", redefines=True)
def _padded_evenly(old: Span, needed: Span) -> Span:
    """A histogram grows by whole 128ths of its old span, and the excess is split between its two ends."""
    width = float(f32(needed[1] - needed[0]))
    width_with_excess = _whole_parts((0.0, float(f32(old[1] - old[0]))), width, 128)
    excess = width_with_excess - width if math.isfinite(width) else 0.0
    return float(f32(needed[0] - excess / 2)), float(f32(needed[1] + excess / 2))


@grown_span.convention("histogram-padded-upward", redefines=True)
def _padded_upward(old: Span, needed: Span) -> Span:
    """A histogram grows by whole 64ths of its old span, so it ends beyond the largest value."""
    return needed[0], needed[0] + _whole_parts(old, needed[1] - needed[0], 64)


@dataclass(frozen=True)
class Histogram:
    """All that a histogram of `bins` equal bins stands for."""

    bins: int
    #: Every finite value so far, sorted.
    values: Array
    span: Span = (0.0, 0.0)
    #: How far re-binning may have moved a count from its value.
    blur: float = 0.0
    rebinnings: int = 0
    #: The finite values of each batch, with their signs.
    batches: tuple[Array, ...] = ()

    @property
    def bin_width(self) -> float:
        return (self.span[1] - self.span[0]) / self.bins

    @property
    def noise(self) -> float:
        """The float32 error of an edge."""
        return gamma(6) * max(-self.span[0], self.span[1])

    def adding(self, batch: Array, of_magnitudes: bool, rules: Rules) -> "Histogram":
        batch = rules[counted_values](batch[np.isfinite(batch)])
        if not batch.size:
            return self
        values = np.sort(np.concatenate([self.values, np.abs(batch) if of_magnitudes else batch]), kind="stable")
        span = (0.0 if of_magnitudes else float(values[0]), float(values[-1]))
        grown = replace(self, values=values, batches=(*self.batches, batch))
        if not self.values.size:
            return replace(grown, span=span)
        needed = (min(self.span[0], span[0]), max(self.span[1], span[1]))
        if needed == self.span:
            return grown
        # A count forgets where in its old bin it was, and lining the old bins up with the new costs half a bin.
        blur = self.blur + 1.5 * self.bin_width + self.noise
        return replace(grown, span=rules[grown_span](self.span, needed), blur=blur, rebinnings=self.rebinnings + 1)

    def cumulative(self) -> Expected:
        """How many values lie in each bin or below it."""
        edges = self.span[0] + self.bin_width * np.arange(1, self.bins + 1)
        edges[-1] = np.inf
        reach = self.blur + self.noise
        fewest, count = (np.searchsorted(self.values, edges - shift) for shift in (reach, 0.0))
        most = np.searchsorted(self.values, edges + reach, side="right")
        summing = gamma(64) * self.rebinnings * self.values.size
        return Expected.within(
            count.astype(np.float64),
            np.maximum(count - fewest, most - count) + summing,
            unjudged=np.isfinite(edges) & (self.bin_width == 0) | (self.values.size == 0),
        )


@Step
def bins_of_magnitudes(histogram: Histogram) -> Histogram:
    return histogram


@bins_of_magnitudes.convention("histogram-starts-at-smallest-magnitude", redefines=True)
def _from_smallest(histogram: Histogram) -> Histogram:
    """The bins run from the smallest magnitude, not from 0, to the largest. If the two are equal, they run from 0.5
    below it to 0.5 above."""
    if not histogram.values.size:
        return histogram
    low, high = histogram.values[[0, -1]].tolist()
    span = (low, high) if low < high else (float(f32(low - 0.5)), float(f32(high + 0.5)))
    return Histogram(histogram.bins, histogram.values, span, batches=histogram.batches)
