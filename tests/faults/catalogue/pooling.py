"""Faults in pooling. Those of windows in general are with the kernels."""

import numpy as np

from faults.catalogue.kernels import POOLS, wrap
from faults.catalogue.registry import fault
from faults.plain.base import centred, exact


@fault(*POOLS)
class CeilModeIgnored:
    def setup(self):
        self.ceil_mode = False


@fault(*POOLS, named="window-starts-in-padding")
class LastWindowMayStartInPadding:
    def count(self, size, before, after, reach, stride):
        return (before + size + after - reach + (stride - 1) * self.ceil_mode) // stride + 1


@fault(*POOLS)
class KernelOfHeightForBothAxes:
    def window(self):
        return [super().window()[0]] * 2 if self.kernel else super().window()


@fault(*POOLS)
class OnlyNineTapsRead:
    """The first pass of a kernel that needs several."""

    def gather(self, x, padding, overhang):
        return super().gather(x, padding, overhang)[..., :9]


@fault("qavg_pool2d", named="padding-always-counted")
class PaddingAlwaysCounted:
    def setup(self):
        self.count_padding = True


@fault("qavg_pool2d")
class PaddingNeverCounted:
    def setup(self):
        self.count_padding = False


@fault("qavg_pool2d", named="overhang-counted")
class OverhangCounted:
    def divisors(self):
        return np.prod(self.window()) if self.count_padding else super().divisors()


@fault("qavg_pool2d", partly="padding-is-code-zero")
class PaddingAveragedAsCodeZero:
    def totals(self):
        return self.gather(centred(self.x, self.x_zero_point), -self.x_zero_point * self.count_padding, 0).sum(-1)


@fault("qavg_pool2d")
class SumOf16Bits:
    def totals(self):
        return wrap(super().totals(), 16)


@fault("qavg_pool2d")
class CountOf8Bits:
    def divisors(self):
        return np.maximum(super().divisors() % 256, 1)


@fault("qavg_pool2d")
class ReciprocalOf16Bits:
    def mean(self, totals, divisors):
        return super().mean(totals * (2**16 // divisors), 2**16)


@fault("qavg_pool2d")
class MeanRoundedBeforeRescaling:
    def mean(self, totals, divisors):
        return np.rint(totals / divisors) * (exact(self.x_scale) / exact(self.y_scale))


@fault("qavg_pool2d")
class OutputScaleIgnored:
    def setup(self):
        self.y_scale = self.x_scale


@fault("qmax_pool2d")
class MaximumStartsAtZero:
    def largest(self, codes):
        return np.maximum(super().largest(codes), 0)


@fault("qmax_pool2d")
class PaddingCompetesAsZeroPoint:
    def largest(self, codes):
        return self.gather(codes, self.x_zero_point, -99999).max(-1)


@fault("qmax_pool2d")
class OverhangCompetesAsCodeZero:
    def largest(self, codes):
        return self.gather(codes, -99999, 0).max(-1)


@fault("qmax_pool2d")
class SignedCodesComparedAsUnsigned:
    def largest(self, codes):
        return super().largest(codes % 256).astype(self.dtype)
