"""Faults in weighted kernels that show only with some types, some sizes, or Gemm's factors."""

import numpy as np

from faults.catalogue.codes import WEIGHTED
from faults.catalogue.kernels import LAYERS, SUMS, wrap
from faults.catalogue.registry import fault
from faults.plain.base import F


@fault(*WEIGHTED, partly="int32-accumulator-wraps")
class WideSumsKeptIn32Bits:
    def accumulate(self, x, w):
        sums = super().accumulate(x, w)
        return wrap(sums, 32) if self.dtype == "int16" else sums


@fault(*LAYERS, partly="int32-accumulator-wraps")
class WideBiasReadAs32Bits:
    def add_bias(self, sums, bias):
        return sums + wrap(bias.astype(np.int64), 32)


@fault(*WEIGHTED)
class WideOutputClampedTo8Bits:
    def clamp(self, codes, low, high):
        return np.clip(codes, max(low, -128), min(high, 255))


@fault(*WEIGHTED)
class WideInputLosesItsLowByte:
    def setup(self):
        if self.dtype == "int16":
            self.x = self.x & ~255


@fault("qlinear")
class WideZeroPointIgnored:
    def setup(self):
        if self.dtype == "int16":
            self.x_zero_point = 0


@fault(*LAYERS)
class NibblesNotSignExtended:
    def setup(self):
        if self.w_dtype == "int4":
            self.w = self.w & 15


@fault(*LAYERS)
class LowestNibbleClipped:
    def setup(self):
        if self.w_dtype == "int4":
            self.w = np.maximum(self.w, -7)


@fault(*LAYERS)
class NibblesOfEachByteSwapped:
    def setup(self):
        if self.w_dtype == "int4":
            self.w = self.w.ravel()[np.minimum(np.arange(self.w.size) ^ 1, self.w.size - 1)].reshape(self.w.shape)


@fault("qlinear")
class OddRowsTakenToStartOnBytes:
    def setup(self):
        rows, length = self.w.shape
        if self.w_dtype == "int4" and length % 2:
            self.w = np.resize(self.w, (rows, length + 1))[:, :length]


@fault("qlinear", "qconv2d", "qbatch_matmul")
class RowsPastTheFirstBlockOf128Repeated:
    def integer_matmul(self, a, b):
        return super().integer_matmul(a[..., np.arange(a.shape[-2]) % 128, :], b)


@fault("qlinear", "qconv2d", "qbatch_matmul")
class OutputsPastTheFirstPanelOf64Repeated:
    def integer_matmul(self, a, b):
        return super().integer_matmul(a, b[..., np.arange(b.shape[-1]) % 64])


@fault("qlinear", "qconv2d")
class ScalesRestartAfter64Channels:
    def setup(self):
        self.w_scale = np.resize(np.ravel(self.w_scale)[:64], np.size(self.w_scale))


@fault("qlinear", "qconv2d", "qbatch_matmul")
class LastOutputsOfLargeLayerUnwritten:
    """Work is split among threads only from 100,000 outputs on, and the remainder is forgotten."""

    def store(self, y):
        if y.size >= 100_000:
            y.flat[y.size // 11 * 11 :] = 0
        return y


@fault("qconv2d")
class DepthwiseTailPast64ChannelsDropped:
    def accumulate(self, x, w):
        sums = super().accumulate(x, w)
        if self.groups > 64:
            sums[:, self.groups // 64 * 64 :] = 0
        return sums


@fault(*SUMS)
class SumsReturnedThroughFloat32:
    def store(self, y):
        return F(y).astype(np.int64)


@fault("qgemm")
class AlphaIgnored:
    def setup(self):
        self.alpha = 1.0


@fault("qgemm")
class BetaIgnored:
    def setup(self):
        self.beta = 1.0


@fault("qgemm", named="bias-times-alpha")
class BiasTimesAlpha:
    def setup(self):
        self.beta = self.alpha


@fault("qgemm")
class BiasTimesBothFactors:
    def setup(self):
        self.beta *= self.alpha


@fault("qgemm")
class SignOfAlphaLost:
    def setup(self):
        self.alpha = abs(self.alpha)
