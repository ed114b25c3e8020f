"""Faults in means and sums along axes, in differences, and in tables."""

import numpy as np

from faults.catalogue.kernels import wrap
from faults.catalogue.registry import fault
from faults.plain.base import exact

REDUCTIONS = ("qmean", "qsum")
DIFFERENCES = ("qsub", "qsquared_difference")


@fault(*REDUCTIONS)
class TotalOf16Bits:
    def sum(self, terms):
        return wrap(super().sum(terms), 16)


@fault(*REDUCTIONS)
class TermsPastLastBlockDropped:
    def sum(self, terms):
        return super().sum(terms[..., : terms.shape[-1] // 8 * 8 or 8])


@fault(*REDUCTIONS)
class ZeroPointTakenOffOnce:
    def sum(self, terms):
        return super().sum(terms) + (terms.shape[-1] - 1) * self.x_zero_point


@fault(*REDUCTIONS)
class AxesTakenAsAdjacent:
    def terms(self):
        shape = super().terms().shape
        self.axes, given = [self.axes[0] + place for place in range(len(self.axes))], self.axes
        terms, self.axes = super().terms(), given
        return terms.reshape(shape)


@fault(*REDUCTIONS)
class ReducedAxesAlwaysDropped:
    def setup(self):
        self.keep_dims = False


@fault("qmean")
class CountOfTheFirstAxisAlone:
    def count(self, terms):
        return self.x.shape[self.axes[0]]


@fault("qmean")
class CountOf16Bits:
    def count(self, terms):
        return terms.shape[-1] % 2**16


@fault("qmean")
class DividedBeforeRescaling:
    def scaled(self, totals, count):
        return np.rint(totals / count) * (exact(self.x_scale) / exact(self.y_scale))


@fault("qsum")
class TotalClampedOnTheInputGrid:
    def sum(self, terms):
        return np.clip(super().sum(terms), *np.subtract(self.type_limits(), self.x_zero_point))


@fault("qsub")
class SwappedForBroadcastWithoutTheSign:
    def combine(self, *operands):
        return super().combine(*operands) * (-1 if self.a.size < self.b.size else 1)


@fault("qsub")
class SubtrahendNegatedInItsOwnType:
    def combine(self, a, b, *scales):
        lowest = np.iinfo(self.dtype).min - self.b_zero_point
        return super().combine(a, np.where(b == lowest, -b, b) if "u" not in self.dtype else b, *scales)


@fault(*DIFFERENCES)
class ZeroPointOfSubtrahendAdded:
    def setup(self):
        self.b_zero_point = -self.b_zero_point


@fault("qsquared_difference")
class DifferenceOfSquares:
    def combine(self, a, b, a_scale, b_scale, y_scale):
        return self.divide([(a * a, a_scale**2), (-b * b, b_scale**2)], y_scale)


@fault("qsquared_difference")
class DifferenceRoundedToInputSteps:
    def combine(self, a, b, a_scale, b_scale, y_scale):
        return super().combine(np.rint(a - b * b_scale / a_scale), 0, a_scale, b_scale, y_scale)


@fault("qsquared_difference")
class SquareOf16Bits:
    def combine(self, a, b, a_scale, b_scale, y_scale):
        unit = max(a_scale, b_scale) ** 2 / y_scale
        steps = super().combine(a, b, a_scale, b_scale, y_scale)
        return steps - steps // (2**15 * unit) * (2**15 * unit)


@fault("qembedding", named="row-scales-ignored")
class GridOfFirstRowForAll:
    def of_rows(self, values):
        return super().of_rows(np.ravel(values)[0])


@fault("qembedding")
class GridByPositionNotById:
    def of_rows(self, values):
        return np.resize(np.float32(values), self.ids.shape)[..., None]


@fault("qembedding")
class TableZeroPointIgnored:
    def setup(self):
        self.w_zero_point = 0


@fault("qembedding")
class IdOf16Bits:
    def setup(self):
        self.ids = self.ids % 2**16


@fault("qembedding")
class TableNibbleNotSignExtended:
    def codes(self):
        return super().codes() % 16 if self.w_dtype == "int4" else super().codes()


@fault("qembedding")
class NibblesOfAByteSwapped:
    def codes(self):
        codes = super().codes()
        return codes.take(np.arange(codes.shape[-1]) ^ self.w_dtype.endswith("4"), -1, mode="clip")
