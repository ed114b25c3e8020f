"""Faults in quantize, dequantize and fake_quantize."""

import ml_dtypes
import numpy as np

from faults.catalogue.codes import QUANTIZERS
from faults.catalogue.registry import fault
from faults.plain.base import F, wide

ALL = (*QUANTIZERS, "dequantize")
CODECS = ("quantize", "dequantize")


@fault(*QUANTIZERS, named="multiply-by-reciprocal")
class MultipliesByReciprocal:
    def steps(self, x, scale):
        return x * (F(1) / scale)


@fault(*QUANTIZERS, named="divided-in-float64")
class DividesInFloat64:
    def steps(self, x, scale):
        return wide(x) / wide(scale)


@fault(*QUANTIZERS)
class EpsilonAddedToScale:
    def steps(self, x, scale):
        return x / (scale + F(1e-12))


@fault(*ALL)
class ScaleKeptInFloat16:
    def scales(self):
        return F(np.float16(super().scales()))


@fault(*ALL, named="zero-point-ignored")
class ZeroPointIgnored:
    def zero_points(self):
        return F(0)


@fault(*ALL)
class ZeroPointNegated:
    def zero_points(self):
        return -super().zero_points()


@fault(*CODECS)
class ZeroPointKeptIn8Bits:
    def zero_points(self):
        return np.fmod(super().zero_points(), 256)


@fault(*ALL)
class FirstScaleForAllChannels:
    def setup(self):
        self.scale = np.ravel(self.scale)[0]


@fault(*ALL)
class FirstZeroPointForAllChannels:
    def setup(self):
        self.zero_point = np.ravel(self.zero_point)[0]


@fault(*ALL)
class ChannelsTakenAsLastAxis:
    """The channel of element `i` is `i % channels`."""

    def along(self, values, axis, rank):
        return np.resize(values, self.x.shape)


@fault(*ALL)
class ChannelsTakenAsFirstAxis:
    def along(self, values, axis, rank):
        return np.repeat(values, self.x.size // np.size(values)).reshape(self.x.shape)


@fault(*ALL)
class NegativeAxisTakenAsLast:
    def along(self, values, axis, rank):
        return np.resize(values, self.x.shape) if (axis or 0) < 0 else super().along(values, axis, rank)


@fault(*CODECS)
class BlocksInterleaved:
    def blocks(self, count):
        return np.arange(self.x.shape[self.axis]) % count


@fault(*CODECS)
class BlockSizeInferredFromShapes:
    """Wrong only where the last block is short."""

    def blocks(self, count):
        return np.arange(self.x.shape[self.axis]) * count // self.x.shape[self.axis]


@fault(*CODECS)
class NibblesSwapped:
    def store(self, y):
        if self.dtype.endswith("int4"):
            y.flat[: y.size // 2 * 2] = y.ravel()[: y.size // 2 * 2].reshape(-1, 2)[:, ::-1].ravel().copy()
        return y


@fault(*CODECS, partly="tail-of-2-elements-unwritten")
class OddNibbleDropped:
    def store(self, y):
        if self.dtype.endswith("int4") and y.size % 2:
            y.flat[-1] = 0
        return y


@fault("dequantize")
class NibbleNotSignExtended:
    def setup(self):
        self.x = self.x & 15 if self.dtype == "int4" else self.x


@fault("dequantize")
class SubtractsInTheCodeType:
    def decode(self, codes, scale, zero_point):
        return F(codes - zero_point.astype(codes.dtype)) * scale


@fault("dequantize", "fake_quantize", partly="dequantized-from-range-minimum")
class ZeroPointScaledApart:
    """Cancels badly beside a large zero point."""

    def decode(self, codes, scale, zero_point):
        return F(codes) * scale - zero_point * scale


@fault("dequantize", partly="codes-held-in-half-precision")
class MultipliesInHalfPrecision:
    def decode(self, codes, scale, zero_point):
        return self.narrow(F(codes) - zero_point) * scale


@fault("dequantize")
class Bfloat16ByTruncation:
    def narrow(self, values):
        if self.float_dtype == "bfloat16":
            return (np.array(values, F).view(np.uint32) & np.uint32(0xFFFF0000)).view(F)
        return super().narrow(values)


@fault("quantize", partly="float8-always-clamped")
class SaturateIgnored:
    def setup(self):
        self.saturate = True


@fault("quantize")
class Float8NeverSaturates:
    def setup(self):
        self.saturate = False


@fault("quantize", named="float8-through-float16")
class Float8ThroughFloat16:
    def to_float8(self, steps):
        return super().to_float8(F(np.float16(steps)))


@fault("quantize")
class Float8SubnormalsFlushed:
    def to_float8(self, steps):
        codes = super().to_float8(steps)
        return np.where(np.abs(codes) < F(ml_dtypes.finfo(self.dtype).smallest_normal), F(0), codes)


@fault("quantize", partly="nan-becomes-largest-code")
class Float8NanSaturates:
    def to_float8(self, steps):
        return super().to_float8(np.fmin(steps, F(np.inf)))


@fault("quantize")
class FnuzTakenAsPlainFloat8:
    def setup(self):
        self.dtype = self.dtype.replace("e4m3fnuz", "e4m3fn").replace("e5m2fnuz", "e5m2")


@fault("fake_quantize", named="gradient-not-masked")
class GradientNeverMasked:
    def passes(self, steps, low, high):
        return True


@fault("fake_quantize")
class MaskExcludesEndCodes:
    def passes(self, steps, low, high):
        return super().passes(steps, low + 1, high - 1)


@fault("fake_quantize", partly="gradient-mask-before-rounding")
class MaskBeforeRounding:
    def passes(self, steps, low, high):
        return (steps >= low) & (steps <= high)


@fault("fake_quantize")
class MaskWithoutZeroPoint:
    def passes(self, steps, low, high):
        return super().passes(steps, self.qmin, self.qmax)


@fault("fake_quantize")
class MaskOnlyAbove:
    def passes(self, steps, low, high):
        return super().passes(steps, -np.inf, high)


@fault("fake_quantize")
class MaskReturnedAsGradient:
    def backward(self, passes):
        return F(passes)


@fault("fake_quantize")
class GradientDividedByScale:
    def backward(self, passes):
        return super().backward(passes) / self.scales()
