"""A matrix of codes with a scale for each block of a row."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from qconform.reference.core.arrays import Array, f64
from qconform.reference.tensors.formats import CODE_FORMATS, Format, numpy_type

WEIGHT_FORMATS = {
    **{f"uint{bits}": Format(f"uint{bits}", bits, signed=False) for bits in (2, 3, 4, 5, 6, 8)},
    **{name: CODE_FORMATS[name] for name in ("int4", "int8", "float8_e4m3fn")},
    "float4_e2m1fn": Format("float4_e2m1fn", 4, exponent_bits=2),
}

if TYPE_CHECKING:
    WeightFormatName = str
else:
    WeightFormatName = Literal[tuple(WEIGHT_FORMATS)]


def middle(code: Format) -> int:
    """The zero point where none is given: 0 for signed codes, and otherwise the middle of their range."""
    return 0 if code.signed else 2 ** (code.bits - 1)


def code_values(code: Format) -> Array:
    """Every finite value, from the lowest up."""
    if not code.is_float:
        return np.arange(code.limits[0], code.limits[1] + 1)
    values = f64(np.arange(2**code.bits, dtype=np.uint8).view(numpy_type(code.name)))
    return np.unique(values[np.isfinite(values)] + 0)


@dataclass(frozen=True)
class BlockWeights:
    """`codes` is [out, k]. `scale`, `zero_point` and `offset` are [out, blocks]."""

    codes: Array
    code: Format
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
    def steps(self) -> Array:
        return np.asarray(self.codes - self.spread(self.zero_point))

    @property
    def magnitudes(self) -> Array:
        """The most that the parts of each weight add up to. A kernel may shift integer codes to either sign, and may
        multiply codes, zero points and offsets by the activations one by one."""
        if self.code.is_float:
            return np.asarray(np.abs(self.codes * self.spread(self.scale)) + self.spread(np.abs(self.offset)))
        reach = 2**self.code.bits + np.abs(f64(self.zero_point) - self.code.limits[0])
        return self.spread(reach * np.abs(self.scale) + np.abs(self.offset))
