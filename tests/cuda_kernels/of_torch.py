"""torch 2.11 and 2.13: AffineQuantizer.cu, FakeQuantizeCore.cu and FusedObsFakeQuant.cu."""

import numpy as np

from cuda_kernels.instructions import block_sum, fma, to_integer
from faults.plain.base import F, Plain, by_channel, integers, wide
from faults.plain.observers import MinMax
from faults.plain.quantize import Quantizer


class Quantize(Quantizer):
    @property
    def api(self):
        plain = self.dtype in ("int8", "uint8") and self.float_dtype == "float32" and self.block_size is None
        return f"by channel: {self.axis is not None}" if plain and self.qmax - self.qmin == 255 else None

    def run(self):
        steps = np.rint(wide(self.x) / wide(self.scales()))
        return {"y": np.clip(to_integer(steps + self.zero_points(), np.int64), self.qmin, self.qmax)}


class Dequantize(Quantize):
    def run(self):
        return {"y": F(wide(F(self.x) - self.zero_points()) * wide(self.scales()))}


def fake_quantize(x, scale, zero_point, qmin, qmax, per_channel):
    """The output and the mask. Per channel the code is an int64, and per tensor a float."""
    steps = x * (F(1) / scale)
    codes = to_integer(steps, np.int64) + np.int64(zero_point) if per_channel else np.rint(steps) + F(zero_point)
    return F(np.fmin(np.fmax(codes, qmin), qmax) - zero_point) * scale, (codes >= qmin) & (codes <= qmax)


class FakeQuantize(Quantizer):
    @property
    def api(self):
        return f"by channel: {self.axis is not None}"

    def grid(self):
        return self.scales(), self.zero_points()

    def run(self):
        y, mask = fake_quantize(self.x, *self.grid(), self.qmin, self.qmax, self.axis is not None)
        return {"y": y, "dx": self.grad * mask}


def fused_parameters(low, high, qmin, qmax, symmetric):
    """Unlike the CPU's, this has no smallest scale of 6.1e-5."""
    centred = (low < 0) & (high > 0) & symmetric
    top = (qmax - qmin) // 2
    step = wide(np.maximum(np.abs(low / F(-top - 1)), np.abs(high / F(top))))
    low, high = np.where(centred, F(step * (-top - 1)), low), np.where(centred, F(step * top), high)
    low, high = wide(np.minimum(low, 0)), wide(np.maximum(high, 0))
    scale = F((high - low) / (qmax - qmin))
    scale = np.where(np.isinf(F(1) / scale), F(0.1), scale)
    below, above = low / scale, high / scale
    zero_point = np.where(abs(qmin) + np.abs(below) < abs(qmax) + np.abs(above), qmin - below, qmax - above)
    return scale, to_integer(np.clip(np.where(centred, (qmin + qmax) / 2, zero_point), qmin, qmax), np.int32)


class FusedFakeQuantize(FakeQuantize):
    @property
    def api(self):
        return super().api if self.axis is None or self.axis % self.x.ndim == 0 else None

    def grid(self):
        scale, zero_point = super().grid()
        ends = ((F(end) - zero_point) * scale for end in (self.qmin, self.qmax))
        return fused_parameters(*ends, self.qmin, self.qmax, symmetric=False)


class Lsq(Plain):
    @property
    def api(self):
        if self.offset is not None or (self.axis is not None and not self.qmin <= 0 <= self.qmax):
            return None
        one_value_a_channel = self.axis is not None and self.x.ndim == 1  # fails before a kernel, as on the CPU
        return None if one_value_a_channel or not self.x.size else f"by channel: {self.axis is not None}"

    def run(self):
        x, grad, factor = self.x, self.grad, F(self.grad_scale)
        scale, zero_point = (self.along(F(given), self.axis, x.ndim) for given in (self.scale, self.zero_point))
        y, _ = fake_quantize(x, scale, zero_point, self.qmin, self.qmax, self.axis is not None)
        if self.axis is None:
            zero_point = np.trunc(np.clip(zero_point + F(0.5), self.qmin, self.qmax))
        inverse = F(1) / scale
        codes = to_integer(np.rint(x * inverse) + zero_point, np.int64)
        inside = (codes >= self.qmin) & (codes <= self.qmax)
        steps = F(np.clip(codes, self.qmin, self.qmax)) - zero_point
        terms = {"dscale": np.where(inside, fma(steps, scale, -x) * grad * inverse, grad * steps) * factor}
        if self.learn_zero_point:
            terms["dzero_point"] = np.where(inside, F(0), -(grad * scale) * factor)
        sums = {name: block_sum(by_channel(values, self.axis)) for name, values in terms.items()}
        return {"y": y, "dx": grad * inside, **sums}


class Observer(MinMax):
    """Python's observers. On CUDA, a tensor is divided by a number by multiplying it with the reciprocal."""

    @property
    def api(self):
        return None if self.group_size else f"by channel: {self.axis is not None}"

    def eval(self):
        """It heeds its switch alone."""

    def average(self, old, new):
        return old + F(1 - self.momentum) * (new - old)

    def parameters(self, low, high):
        low, high = map(F, self.hold_zero(low, high))
        steps = self.qmax - self.qmin
        scale = np.maximum(-low, high) * F(2 / steps) if self.symmetric else (high - low) * F(1 / steps)
        scale = np.maximum(scale, np.finfo(F).eps)
        if self.symmetric:
            return scale, np.full(np.shape(scale), (self.qmin + self.qmax) // 2 if self.dtype == "uint8" else 0)
        return scale, integers(np.clip(self.qmin - np.rint(low / scale), self.qmin, self.qmax))


class FusedObserver(Observer):
    @property
    def api(self):
        return super().api if self.axis is None or self.axis % (self.x.ndim - 1) == 0 else None

    def average(self, old, new):
        return np.where(np.isinf(old), new, fma(new - old, 1 - self.momentum, old))

    def report(self, low, high):
        scale, zero_point = fused_parameters(low, high, self.qmin, self.qmax, self.symmetric)
        return super().report(low, high) | {"forward_scale": scale, "forward_zero_point": zero_point}


class Requantize(Plain):
    @property
    def api(self):
        return "dequantize, then quantize" if self.qmax - self.qmin == 255 else None

    def run(self):
        values = F((wide(self.x) - self.x_zero_point) * wide(F(self.x_scale)))
        steps = np.rint(wide(values) / wide(F(self.y_scale)))
        return {"y": np.clip(to_integer(steps + self.y_zero_point, np.int64), self.qmin, self.qmax)}
