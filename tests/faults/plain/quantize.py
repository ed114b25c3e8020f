"""quantize, dequantize and fake_quantize."""

import ml_dtypes
import numpy as np

from faults.plain.base import F, Plain, integers


class Quantizer(Plain):
    block_size = None
    float_dtype = "float32"

    @property
    def float8(self):
        return self.dtype.startswith("float")

    def type_limits(self):
        limits = ml_dtypes.iinfo(self.dtype)
        return int(limits.min), int(limits.max)

    def narrow(self, values):
        return F(values).astype(self.float_dtype).astype(F)

    def blocks(self, count):
        """The block of each place along the axis."""
        return np.arange(self.x.shape[self.axis]) // self.block_size

    def spread(self, values):
        if self.block_size and np.ndim(values):
            return np.take(values, self.blocks(np.shape(values)[self.axis]), self.axis)
        return self.along(values, self.axis, self.x.ndim)

    def scales(self):
        return self.spread(self.narrow(self.scale))

    def zero_points(self):
        return self.spread(F(self.zero_point))

    def steps(self, x, scale):
        return x / scale

    def decode(self, codes, scale, zero_point):
        return (F(codes) - zero_point) * scale


class Quantize(Quantizer):
    def to_float8(self, steps):
        largest = F(ml_dtypes.finfo(self.dtype).max)
        return F(np.clip(steps, -largest, largest) if self.saturate else steps).astype(self.dtype).astype(F)

    def run(self):
        steps = self.steps(self.narrow(self.x), self.scales())
        return {"y": self.to_float8(steps) if self.float8 else integers(self.encode(steps, self.zero_points()))}


class Dequantize(Quantizer):
    def run(self):
        return {"y": self.narrow(self.decode(self.x, self.scales(), self.zero_points()))}


class FakeQuantize(Quantizer):
    def passes(self, steps, low, high):
        """`low` and `high` are the ends of the range, in steps from zero."""
        return (self.round(steps) >= low) & (self.round(steps) <= high)

    def backward(self, passes):
        return np.where(passes, self.grad, F(0))

    def run(self):
        scale, zero_point = self.scales(), self.zero_points()
        steps = self.steps(self.x, scale)
        y = self.decode(self.encode(steps, zero_point), scale, zero_point)
        return {"y": y, "dx": self.backward(self.passes(steps, self.qmin - zero_point, self.qmax - zero_point))}


OPS = {"quantize": Quantize, "dequantize": Dequantize, "fake_quantize": FakeQuantize}
