"""TensorFlow 2.22: fake_quant_ops_functor.h, as it is compiled for the GPU with subnormals flushed."""

import numpy as np

from cuda_kernels.instructions import block_sum, flushed, fma
from faults.plain.base import F, Plain, by_channel, wide


class FakeQuantize(Plain):
    @property
    def api(self):
        steps = self.qmax - self.qmin
        return f"by channel: {self.axis is not None}" if steps >= max(2, 2 ** steps.bit_length() - 2) else None

    def nudged(self):
        """The ends of the range, the scale and its inverse. The host works them out, as it does for the CPU."""
        scale, zero_point = (self.along(F(given), self.axis, self.x.ndim) for given in (self.scale, self.zero_point))
        low, high = ((F(end) - zero_point) * scale for end in (self.qmin, self.qmax))
        steps = self.qmax - self.qmin
        first = F(steps % 2 == 0)
        scale, inverse = (high - low) / F(steps), F(steps) / (high - low)
        zero_point = F(np.floor(wide(np.clip(first - low / scale, first, first + steps)) + 0.5))
        return (first - zero_point) * scale, (first + F(steps) - zero_point) * scale, scale, inverse

    def run(self):
        x, (low, high, scale, inverse) = flushed(self.x), self.nudged()
        zero, shifted = np.floor(-low * inverse + F(0.5)), flushed(np.clip(x, low, high) - low)
        steps = shifted / scale - zero if self.axis is None else fma(shifted, inverse, -zero)
        return {"y": np.floor(steps + F(0.5)) * scale, "dx": self.grad * ((x >= low) & (x <= high))}


class LearnedRange(FakeQuantize):
    @property
    def api(self):
        return super().api if self.offset is None and not self.learn_zero_point and self.grad_scale == 1 else None

    def run(self):
        x, (low, high, *_) = flushed(self.x), self.nudged()
        below, above = (block_sum(by_channel(self.grad * beyond, self.axis)) for beyond in (x < low, x > high))
        zero_point = F(self.zero_point)
        return super().run() | {"dscale": below * (self.qmin - zero_point) + above * (self.qmax - zero_point)}
