"""A quantizer that is given the real ends of its range, as OpenVINO's FakeQuantize is. All is in float32."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from qconform.reference.core.arrays import Array, f32
from qconform.reference.tensors.grid import Grid

#: How near to 0 the zero point must come out for a range to be taken as symmetric.
_SYMMETRIC = 1e-4


@dataclass(frozen=True)
class Ends:
    low: Array
    high: Array
    qmin: int
    qmax: int

    @classmethod
    def of(cls, grid: Grid) -> Ends:
        """That of the grid's whole type: a fused ReLU, which raises a grid's `qmin`, is no part of it."""
        whole = replace(grid, qmin=0 if grid.qmax.bit_length() % 4 == 0 else -grid.qmax - 1)
        return cls(whole.low, whole.high, whole.qmin, whole.qmax)

    def over(self, scale: Array) -> Ends:
        """The range of values that are still to be multiplied by `scale`."""
        return replace(self, low=f32(self.low / scale), high=f32(self.high / scale))

    def moved(self, by: Array) -> Ends:
        return replace(self, low=f32(self.low + by), high=f32(self.high + by))

    @property
    def factor(self) -> Array:
        return f32(f32(self.qmax - self.qmin) / (self.high - self.low))

    @property
    def shift(self) -> Array:
        """How many steps lie below 0, as a kernel of its own or the end of a layer works it out."""
        return f32(-self.low * f32(self.qmax - self.qmin) / (self.high - self.low))

    def counted(self, x: Array) -> Array:
        """The codes, as floats, by the formula that fused elementwise code uses. NaN stays NaN."""
        return f32(np.rint(np.clip(x, self.low, self.high) * self.factor - self.low * self.factor) + self.qmin)

    def codes(self, x: Array) -> Array:
        """`counted`, but that a symmetric int8 range is only scaled.

        >>> Ends.of(Grid(f32(1), f32(1), 0, 255)).codes(f32([0.5, 1.5, 300])).tolist()
        [2.0, 2.0, 255.0]
        """
        ends = np.stack(np.broadcast_arrays(self.low * self.factor + 128, self.high * self.factor - 127))
        if self.qmin == -128 and np.all(np.abs(ends) < _SYMMETRIC):
            return f32(np.rint(np.clip(x, self.low, self.high) * self.factor))
        return self.counted(x)
