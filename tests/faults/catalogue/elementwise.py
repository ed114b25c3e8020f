"""Faults in sums, products, requantization and concatenation."""

import numpy as np

from faults.catalogue.registry import fault
from faults.plain.base import F, centred, exact

BINARY = ("qadd", "qmul", "qsub")
SCALAR = ("qadd_scalar", "qmul_scalar")


@fault(*BINARY)
@fault("qsquared_difference")
class FirstScaleForBothOperands:
    def setup(self):
        self.b_scale = self.a_scale


@fault(*BINARY)
class ZeroPointsSwapped:
    def setup(self):
        self.a_zero_point, self.b_zero_point = self.b_zero_point, self.a_zero_point


@fault(*BINARY)
@fault("qsquared_difference")
class BroadcastByTiling:
    def broadcast(self, a, b):
        return [np.resize(operand, np.broadcast_shapes(a.shape, b.shape)) for operand in (a, b)]


@fault(*BINARY)
class OperandsSwappedWithoutTheirGrids:
    """The kernel wants the larger operand first."""

    def setup(self):
        self.a, self.b = (self.b, self.a) if self.a.size < self.b.size else (self.a, self.b)


@fault(*BINARY)
class SingleOperandNotCentred:
    def setup(self):
        self.b_zero_point = 0 if self.b.size == 1 < self.a.size else self.b_zero_point


@fault("qadd")
class OperandsRoundedApart:
    def combine(self, a, b, a_scale, b_scale, y_scale):
        return np.rint(a * a_scale / y_scale) + np.rint(b * b_scale / y_scale)


@fault("qadd")
class OperandsClampedApart:
    def combine(self, a, b, a_scale, b_scale, y_scale):
        a, b = (
            np.clip(q, -255 * y_scale // scale, 255 * y_scale // scale) for q, scale in ((a, a_scale), (b, b_scale))
        )
        return super().combine(a, b, a_scale, b_scale, y_scale)


@fault("qadd")
class EqualScalesSkipRescaling:
    def combine(self, a, b, a_scale, b_scale, y_scale):
        return a + b if a_scale == b_scale else super().combine(a, b, a_scale, b_scale, y_scale)


@fault("qadd")
class MultipliersOf8FractionBits:
    def combine(self, a, b, a_scale, b_scale, y_scale):
        return (a * np.rint(256 * a_scale / y_scale) + b * np.rint(256 * b_scale / y_scale)) / 256


@fault("qmul")
class ProductOf16Bits:
    def combine(self, a, b, *scales):
        return super().combine((a * b).astype(np.int16), 1, *scales)


@fault(*BINARY, "requantize", "qconcat", "qavg_pool2d")
class ComputedInFloat16:
    def divide(self, terms, divisor):
        return F(sum(np.float16(count * step / divisor) for count, step in terms))


@fault("qadd_scalar")
class ZeroPointMovedTheWrongWay:
    def shift(self):
        return -super().shift()


@fault("qadd_scalar")
class ShiftTruncated:
    def shift(self):
        return int(self.scalar / self.x_scale)


@fault("qadd_scalar")
class ScaleNotWidened:
    def grid(self, moved, low, high):
        return F(self.x_scale), super().grid(moved, low, high)[1]


@fault("qadd_scalar")
class WidenedOver256Steps:
    def grid(self, moved, low, high):
        zero_point = min(max(moved, low), high)
        return F(self.x_scale * (256 + abs(moved - zero_point)) / 256), zero_point


@fault(*SCALAR)
class RangeTakenAsUnsigned:
    def type_limits(self):
        return 0, 255


@fault(*SCALAR)
class ScalarCastToInteger:
    def setup(self):
        self.scalar = int(self.scalar)


@fault("qmul_scalar")
class SignOfScalarLost:
    def setup(self):
        self.scalar = abs(self.scalar)


@fault("qmul_scalar")
class ZeroPointNotMirrored:
    def product(self):
        codes, scale, _ = super().product()
        return codes, scale, self.x_zero_point if self.scalar else 0


@fault("qmul_scalar")
class ZeroScalarGivesZeroScale:
    def by_zero(self):
        return self.x, F(0), self.x_zero_point


@fault("requantize", "qconcat")
class EqualScalesCopied:
    """The shortcut forgets to compare the zero points."""

    def convert(self, x, scale, zero_point):
        return super().convert(x, scale, self.y_zero_point if scale == self.y_scale else zero_point)


@fault("requantize", "qconcat")
class RatioInverted:
    def convert(self, x, scale, zero_point):
        return super().convert(x, self.y_scale**2 / scale, zero_point)


@fault("requantize", "qconcat")
class ZeroPointsFoldedAndRounded:
    def convert(self, x, scale, zero_point):
        ratio = exact(scale) / exact(self.y_scale)
        return self.encode(np.rint(centred(x, 0) * ratio) - np.rint(zero_point * ratio), self.y_zero_point)


@fault("requantize")
class ClampedToTheInputType:
    def clamp(self, codes, low, high):
        return np.clip(codes, max(low, np.iinfo(self.dtype).min), min(high, np.iinfo(self.dtype).max))


@fault("qconcat")
class FirstGridForAllParts:
    def setup(self):
        self.x_scale, self.x_zero_point = np.ravel(self.x_scale)[0], np.ravel(self.x_zero_point)[0]


@fault("qconcat")
class PartsCopiedUnscaled:
    def convert(self, x, scale, zero_point):
        return super().convert(x, self.y_scale, self.y_zero_point)


@fault("qconcat")
class ReluSkippedForCopiedParts:
    def convert(self, x, *grid):
        return x if grid == (self.y_scale, self.y_zero_point) else super().convert(x, *grid)


@fault("qconcat")
class PartsJoinedFlat:
    def join(self, parts):
        return np.concatenate([part.ravel() for part in parts]).reshape(super().join(parts).shape)


@fault("qconcat")
class OffsetOfPreviousPartAlone:
    """`offset = size` for `+=`, so a third part lands on the second."""

    def join(self, parts):
        y, offset = np.zeros_like(super().join(parts)), 0
        for part in parts:
            y.swapaxes(0, self.axis)[offset : offset + part.shape[self.axis]] = part.swapaxes(0, self.axis)
            offset = part.shape[self.axis]
        return y
