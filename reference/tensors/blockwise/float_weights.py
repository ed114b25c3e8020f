"""Float weights, cut into blocks, and what a quantizer measures of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qconform.reference.core.arrays import Array, f32
from qconform.reference.tensors.blockwise.formats import BlockFormat
from qconform.reference.tensors.formats import Format


@dataclass(frozen=True)
class FloatBlocks:
    """`x` has one block along its last axis. So has every measure, with one number a block."""

    x: Array
    format: BlockFormat
    #: The type of the weights.
    real: Format

    @cached_property
    def low(self) -> Array:
        return self._at(self.x.argmin(-1))

    @cached_property
    def high(self) -> Array:
        return self._at(self.x.argmax(-1))

    @cached_property
    def signed_peak(self) -> Array:
        """The first value of the largest magnitude."""
        return self._at(np.abs(self.x).argmax(-1))

    @cached_property
    def peak(self) -> Array:
        return f32(np.abs(self.signed_peak))

    @property
    def largest_code(self) -> Array:
        return f32(self.format.element.limits[1])

    def _at(self, index: Array) -> Array:
        """Picking by index is several times as fast as a reduction along so short an axis."""
        return np.take_along_axis(self.x, index[..., None], -1)
