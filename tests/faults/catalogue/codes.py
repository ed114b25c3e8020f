"""Faults in the last stage of any op that yields codes: round, add the zero point, clamp."""

import numpy as np

from faults.catalogue.registry import fault
from faults.plain.base import wide

QUANTIZERS = ("quantize", "fake_quantize")
WEIGHTED = ("qlinear", "qconv2d", "qconv_transpose2d", "qbatch_matmul")
RESCALING = (*WEIGHTED, "qadd", "qmul", "requantize", "qconcat", "qavg_pool2d", "qsub", "qmean", "qsum")
LEARNED = ("lsq", "tqt")
ROUNDING = (*QUANTIZERS, *RESCALING, "qresize", *LEARNED, "qadd_scalar")
CLAMPING = (*QUANTIZERS, *RESCALING, *LEARNED, "observe_passive")
WITH_RELU = (*WEIGHTED, "qadd", "qsub", "qmul", "qadd_scalar", "qmul_scalar", "qconcat")


@fault(*ROUNDING, named="ties-away-from-zero")
@fault("dynamic_linear")
class TiesAwayFromZero:
    def round(self, steps):
        return np.trunc(wide(steps) + np.copysign(0.5, steps))


@fault(*ROUNDING, named="ties-toward-positive")
@fault("dynamic_linear")
class TiesUp:
    def round(self, steps):
        return np.floor(wide(steps) + 0.5)


@fault("quantize", "qlinear", "qadd", "lsq")
class TiesTowardZero:
    def round(self, steps):
        return np.copysign(np.ceil(np.abs(wide(steps)) - 0.5), steps)


@fault("quantize", "qconv2d", "requantize")
class TiesToOdd:
    def round(self, steps):
        return np.rint(wide(steps) + 1) - 1


@fault("quantize", "qlinear", "qmul", "qavg_pool2d", "dynamic_lstm", "conv_bn", "observe_passive")
@fault("qresize", "qmean", "qsquared_difference", "qlstm")
class CastTruncates:
    def round(self, steps):
        return np.trunc(steps)


@fault("fake_quantize", "qconv2d", "qadd", "requantize")
class ShiftFloors:
    def round(self, steps):
        return np.floor(steps)


@fault("quantize", "qbatch_matmul", "qconcat", "qavg_pool2d", "tqt")
class HalfAddedToNegativesToo:
    """`(int) (v + 0.5)`, which is a whole step off for most negative values."""

    def round(self, steps):
        return np.trunc(steps + 0.5)


@fault("quantize", "qlinear", "qadd")
class RoundedTwice:
    """First to 8 fraction bits, as a fixed-point intermediate is."""

    def round(self, steps):
        return np.rint(np.rint(wide(steps) * 256) / 256)


@fault("quantize", named="zero-point-before-rounding")
@fault("fake_quantize", "lsq", partly="zero-point-before-rounding")
@fault("qlinear", "qconv2d", "qadd", "qmul", "requantize")
class ZeroPointAddedBeforeRounding:
    def encode(self, steps, zero_point):
        return self.clamp(self.round(steps + np.float32(zero_point)), *self.limits(zero_point))


@fault(*CLAMPING, "dynamic_linear", "qmax_pool2d", "qadd_scalar", "qmul_scalar", "conv_bn")
@fault("qresize", "qsquared_difference")
class TopCodeUnreachable:
    def clamp(self, codes, low, high):
        return np.clip(codes, low, high - 1)


@fault(*CLAMPING, "qmax_pool2d", "qadd_scalar", "qmul_scalar")
class Minus128Unreachable:
    def clamp(self, codes, low, high):
        return np.clip(codes, low + np.isin(low, (-128, -32768)), high)


@fault(*CLAMPING, "conv_bn")
class ClampOnePastTheTop:
    def clamp(self, codes, low, high):
        return np.clip(codes, low, high + 1)


@fault(*CLAMPING)
@fault("qresize", "qsquared_difference", "qlstm")
class OverflowWraps:
    def clamp(self, codes, low, high):
        return (codes - low) % (high - low + 1) + low


@fault(*CLAMPING, partly="relu-dropped")
class LowerClampMissing:
    def clamp(self, codes, low, high):
        return np.minimum(codes, high)


@fault(*QUANTIZERS, *RESCALING, "lsq")
class ClampedBeforeZeroPoint:
    def encode(self, steps, zero_point):
        return self.clamp(self.round(steps), *self.limits(0)) + zero_point


@fault(*QUANTIZERS, *WEIGHTED, "qadd", "qmul", "requantize")
class NarrowedToInt16BeforeClamping:
    def clamp(self, codes, low, high):
        return np.clip((codes + 2**15) % 2**16 - 2**15 if high <= 255 else codes, low, high)


@fault(*QUANTIZERS, named="int32-overflow-before-clamp")
@fault(*LEARNED)
class LargeValuesBecomeIntMin:
    """What x86 converts an out-of-range float to."""

    def round(self, steps):
        return np.where(np.abs(steps) < 2**31, np.rint(steps), -(2**31))


@fault(*QUANTIZERS, *WEIGHTED, "qadd", "qmul", "requantize", "qavg_pool2d", "qmax_pool2d", "observe_passive")
class NarrowRangeIgnored:
    def setup(self):
        self.qmin, self.qmax = self.type_limits() if "int" in self.dtype else (None, None)


@fault(*WEIGHTED, named="relu-dropped")
@fault("qadd", "qsub", "qmul", "qadd_scalar", "qmul_scalar", "qconcat", "dynamic_linear", "conv_bn")
class ReluIgnored:
    def setup(self):
        self.relu = False


@fault(*WITH_RELU, partly="relu-dropped")
class ReluAtCodeZero:
    def limits(self, zero_point):
        return super().limits(0)


@fault(*RESCALING)
class OutputZeroPointIgnored:
    def setup(self):
        self.y_zero_point = 0


@fault(*WEIGHTED, "requantize", "qconcat", "qavg_pool2d")
@fault("qmean", "qsum", "qresize", "qlstm")
class InputZeroPointIgnored:
    def setup(self):
        self.x_zero_point = 0


@fault("qlinear", "qconv2d", "requantize", "qavg_pool2d")
class InputZeroPointReadAsSigned:
    def setup(self):
        self.x_zero_point = (self.x_zero_point + 128) % 256 - 128


@fault("dequantize", "qlinear", "qconv2d", "requantize", "qavg_pool2d", "qmax_pool2d")
class UnsignedCodesReadAsSigned:
    def setup(self):
        self.x = self.x.astype(np.int8) if self.x.dtype == np.uint8 else self.x
