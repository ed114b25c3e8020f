"""Faults in keeping a histogram, and in choosing a range from it."""

import numpy as np

from faults.catalogue.registry import fault


@fault("observe_histogram")
class CountsNotMovedWhenSpanGrows:
    def grow(self, low, high):
        return self.state[2]


@fault("observe_histogram")
class CountsLostWhenSpanGrows:
    def grow(self, low, high):
        return self.state[2] * ((low, high) == self.state[:2])


@fault("observe_histogram")
class SpanFixedByFirstBatch:
    def span(self, values):
        return self.state[:2] if self.state else super().span(values)


@fault("observe_histogram")
class SpanGrowsOnlyUpward:
    def span(self, values):
        low, high = super().span(values)
        return self.state[0] if self.state else low, high


@fault("observe_histogram")
class MaximumFallsOffTheLastBin:
    def count(self, values, low, high, weights=None):
        return super().count(values, low, high, (values < high) * (1 if weights is None else weights))


@fault("observe_histogram")
class BinIndexRounded:
    def count(self, values, low, high, weights=None):
        return super().count(values + (high - low) / self.bins / 2, low, high, weights)


@fault("observe_histogram")
class CountsOf16Bits:
    def count(self, values, low, high, weights=None):
        return super().count(values, low, high, weights) % 2**16


@fault("observe_histogram")
class NegativeValuesLeftOut:
    def values(self):
        return super().values() if self.method == "l2" else super().values()[self.batch[np.isfinite(self.batch)] >= 0]


@fault("observe_histogram", partly="batch-of-zeros-not-counted")
class ZerosLeftOut:
    def values(self):
        return super().values()[super().values() != 0]


@fault("observe_histogram")
class NanCountedAsZero:
    def setup(self):
        self.x = np.where(np.isnan(self.x), 0, self.x)


@fault("observe_histogram")
class NeverClips:
    def choose(self, low, high, counts):
        return low, high


@fault("observe_histogram")
class RoundingErrorNotDividedBy12:
    def rounding_error(self, scale):
        return scale**2


@fault("observe_histogram")
class ClippingBelowIsFree:
    def clipping_error(self, *arguments):
        return 0, super().clipping_error(*arguments)[1]


@fault("observe_histogram")
class PercentileFixedAtDefault:
    def setup(self):
        self.percentile = 99.999


@fault("observe_histogram")
class PercentileOneBinLate:
    def percentile_bins(self, counts):
        return super().percentile_bins(counts) + 1


@fault("observe_histogram")
class PercentileTailHalved:
    """As for two tails, though the histogram holds magnitudes."""

    def setup(self):
        self.percentile = (100 + self.percentile) / 2


@fault("observe_histogram")
class DivergenceWithoutClippedValues:
    def clipped(self, counts, kept):
        return 0 * kept


@fault("observe_histogram")
class DivergenceOverAllCodes:
    def levels(self):
        return self.qmax - self.qmin + 1


@fault("observe_histogram")
class DivergenceThresholdOneBinEarly:
    def divergence_bins(self, counts):
        return super().divergence_bins(counts) - 1
