"""Faults that only 16-bit activations show."""

import numpy as np

from faults.catalogue.kernels import wrap
from faults.catalogue.registry import fault

SIXTEEN = ("qadd", "qsub", "qmul", "requantize", "qconcat", "qavg_pool2d", "qmax_pool2d", "qmean", "qsum", "qresize")


@fault(*SIXTEEN, "qlstm", "qsquared_difference")
class Int16ClampedAsInt8:
    def clamp(self, codes, low, high):
        return np.clip(codes, max(low, -128), min(high, 255))


@fault("qadd", "qsub")
class Int16ShiftedLeftAsInt8Is:
    """By 20 bits, which leaves no room in 32."""

    def broadcast(self, a, b):
        return super().broadcast(wrap(a, 12), wrap(b, 12))


@fault("qadd", "qmul", "requantize", "qmean", "qsum", partly="overflow-wraps")
@fault("qsub", named="overflow-wraps")
class Int16WrapsInsteadOfSaturating:
    def clamp(self, codes, low, high):
        return np.clip(wrap(np.int64(codes), 16) if high > 255 else codes, low, high)
