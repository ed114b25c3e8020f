"""Faults in the layers that quantize their input on the fly."""

import numpy as np

from faults.catalogue.registry import fault
from faults.plain.base import F

BOTH = ("dynamic_linear", "dynamic_lstm")


@fault(*BOTH)
class InputNotQuantized:
    def quantize(self, x):
        return x, F(1)

    def integer_matmul(self, a, b):
        return a @ b


@fault(*BOTH, named="reduced-range-ignored")
class ReduceRangeIgnored:
    def setup(self):
        self.reduce_range = False


@fault(*BOTH, partly="input-reduced-to-7-bits")
class RangeAlwaysReduced:
    def setup(self):
        self.reduce_range = True


@fault(*BOTH, named="input-quantized-per-row")
class RangeOfEachRow:
    def span(self, x):
        return x.min(-1, initial=0, keepdims=True), x.max(-1, initial=0, keepdims=True)


@fault(*BOTH)
class RangeOfFirstRow:
    def span(self, x):
        return super().span(x[:1])


@fault(*BOTH)
class RangeWithoutZero:
    def span(self, x):
        return x.min(), x.max()


@fault(*BOTH)
class RangeMadeSymmetric:
    def span(self, x):
        return -np.abs(x).max(), np.abs(x).max()


@fault(*BOTH)
class RangeSkipsTheTail:
    def span(self, x):
        return super().span(x.ravel()[: x.size // 8 * 8 or None])


@fault(*BOTH)
class ScaleOver256Steps:
    def grid(self, low, high, top):
        return super().grid(low, high, top + 1)


@fault(*BOTH)
class InputZeroPointTruncated:
    def grid(self, low, high, top):
        scale, _ = super().grid(low, high, top)
        return scale, np.trunc(-low / scale)


@fault(*BOTH)
class ZeroInputDividesByZero:
    def product(self, x, w, w_scale):
        return super().product(x, w, w_scale) * F(1 if x.any() else np.nan)


@fault(*BOTH)
class FloatBiasIgnored:
    def setup(self):
        self.bias = None


@fault("dynamic_linear")
class BiasQuantizedToo:
    def add_bias(self, y):
        step = self.quantize(self.x)[1] * F(self.w_scale)
        return y if self.bias is None else y + np.rint(self.bias / step) * step


@fault("dynamic_linear")
class BiasAddedAfterRelu:
    def run(self):
        bias, self.bias = self.bias, None
        return {"y": super().run()["y"] + (0 if bias is None else bias)}


@fault("dynamic_lstm")
class GatesInTorchOrder:
    def cell(self, c, i, f, g, o):
        return super().cell(c, i, o, f, g)


@fault("dynamic_lstm")
class ForgetBiasOfOne:
    def cell(self, c, i, o, f, g):
        return super().cell(c, i, o, f + 1, g)


@fault("dynamic_lstm")
class OutputFromTheOldCell:
    def cell(self, c, i, o, f, g):
        return self.sigmoid(o) * np.tanh(c), super().cell(c, i, o, f, g)[1]


@fault("dynamic_lstm")
class CellClippedAtTen:
    def cell(self, c, i, o, f, g):
        h, c = super().cell(c, i, o, f, g)
        return h, np.clip(c, -10, 10)


@fault("dynamic_lstm")
class SigmoidOverflows:
    def sigmoid(self, values):
        return np.exp(values) / (1 + np.exp(values))


@fault("dynamic_lstm")
class SigmoidInFloat16:
    def sigmoid(self, values):
        return F(np.float16(super().sigmoid(values)))


@fault("dynamic_lstm")
class InitialCellIgnored:
    def setup(self):
        self.c0 = None


@fault("dynamic_lstm")
class InitialStatesSwapped:
    def setup(self):
        self.h0, self.c0 = self.c0, self.h0


@fault("dynamic_lstm")
class InputWeightScaleForBothProducts:
    def setup(self):
        self.r_scale = self.w_scale


@fault("dynamic_lstm", named="input-quantized-once-per-sequence")
class RangeOfWholeSequence:
    def span(self, x):
        return super().span(self.x if np.shares_memory(x, self.x) else x)
