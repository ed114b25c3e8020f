"""ONNX Runtime 1.32: the CUDA provider's quantize_linear.cu."""

import numpy as np

from cuda_kernels.instructions import to_integer
from faults.plain import quantize
from faults.plain.base import F


class Quantize(quantize.Quantize):
    @property
    def api(self):
        if self.float_dtype == "bfloat16" or self.dtype.endswith(("16", "fnuz")):
            return None
        if self.block_size and not self.dtype.endswith("int4"):
            return None
        if not self.float8 and (self.qmin, self.qmax) != self.type_limits():
            return None
        width = "float8" if self.float8 else self.dtype[-1]
        return f"by channel: {self.axis is not None}, by block: {bool(self.block_size)}, {width}, {self.float_dtype}"

    def steps(self, x, scale):
        return self.narrow(x / scale)

    def encode(self, steps, zero_point):
        return np.clip(to_integer(steps, np.int32) + np.int32(zero_point), self.qmin, self.qmax)


class Dequantize(Quantize):
    def run(self):
        return {"y": self.narrow((F(self.x) - self.zero_points()) * self.scales())}


class FakeQuantize(Quantize):
    def run(self):
        return {"y": self.decode(super().run()["y"], self.scales(), self.zero_points())}
