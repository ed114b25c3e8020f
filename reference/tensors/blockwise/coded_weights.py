"""A matrix of codes with a scale for each block of a row."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from qconform.reference.core.arrays import Array, f64
from qconform.reference.tensors.blockwise.elements import E2M1, E4M3, NF4, Codebook, Element, Integers, signed

WEIGHT_FORMATS: dict[str, Element] = {
    **{f"uint{bits}": Integers(bits) for bits in (2, 3, 4, 5, 6, 8)},
    **{f"int{bits}": signed(bits) for bits in (4, 8)},
    "float8_e4m3fn": E4M3,
    "float4_e2m1fn": E2M1,
    "nf4": NF4,
}

if TYPE_CHECKING:
    WeightFormatName = str
else:
    WeightFormatName = Literal[tuple(WEIGHT_FORMATS)]


def middle(code: Element) -> int:
    """The zero point where none is given: 0 for signed codes, and otherwise the middle of their range."""
    return 0 if code.limits[0] else 2 ** (code.bits - 1)


def code_values(code: Element) -> Array:
    """Every finite value, from the lowest up."""
    if isinstance(code, Integers):
        return np.arange(code.lowest, code.lowest + 2**code.bits)
    return f64((code if isinstance(code, Codebook) else code.codebook).levels) + 0


@dataclass(frozen=True)
class CodedWeights:
    """`codes` is [out, k]. `scale`, `zero_point` and `offset` are [out, blocks]."""

    codes: Array
    code: Element
    scale: Array
    zero_point: Array
    offset: Array
    block_size: int
    #: The block of each of the k columns.
    blocks: Array

    def spread(self, values: Array) -> Array:
        """From one value a block to one a weight."""
        return f64(values)[:, self.blocks]

    @property
    def values(self) -> Array:
        return np.asarray(
            (self.codes - self.spread(self.zero_point)) * self.spread(self.scale) + self.spread(self.offset)
        )

    @property
    def lowest_values(self) -> Array:
        """For each weight, what the lowest code of its block means."""
        return self.spread((self.code.limits[0] - f64(self.zero_point)) * self.scale + self.offset)

    @property
    def is_shuffled(self) -> bool:
        return not np.array_equal(self.blocks, np.arange(len(self.blocks)) // self.block_size)

    @property
    def symmetric(self) -> "CodedWeights":
        return replace(self, zero_point=np.full_like(self.scale, middle(self.code)))

    @property
    def magnitudes(self) -> Array:
        """The most that the parts of each weight add up to. A kernel may shift integer codes to either sign, and may
        multiply codes, zero points and offsets by the activations one by one."""
        if not isinstance(self.code, Integers):
            return np.asarray(np.abs(self.codes * self.spread(self.scale)) + self.spread(np.abs(self.offset)))
        reach = 2**self.code.bits + np.abs(f64(self.zero_point) - self.code.limits[0])
        return self.spread(reach * np.abs(self.scale) + np.abs(self.offset))
