"""The params of `quantize` and `dequantize`, and the packing of codes that travel one to a byte."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from qconform.adapters.api import Array, implemented_if


@dataclass(frozen=True)
class Quantizer:
    """Values of `float_dtype`, and float8 codes, travel as float32. They are exact, so casting them loses nothing."""

    scale: Any
    zero_point: Any
    dtype: str
    qmin: int
    qmax: int
    axis: int | None
    block_size: int | None = None
    float_dtype: str = "float32"
    saturate: bool = True
    #: The families that the adapter is written for. It would take the codes of any other for one of these.
    families: tuple[str, ...] = ("int4", "int8", "int16", "float8")

    def __post_init__(self) -> None:
        implemented_if(self.family in self.families, f"take {self.dtype} codes")

    @property
    def family(self) -> str:
        """The kind and the width of the codes, as their name gives them: `int4` for uint4, `float8` for float8_e5m2."""
        return self.dtype.removeprefix("u").partition("_")[0]

    @property
    def is_float8(self) -> bool:
        return self.family == "float8"

    @property
    def is_half(self) -> bool:
        return self.float_dtype != "float32"

    @property
    def bits(self) -> int:
        return int(re.sub(r"\D", "", self.family))

    @property
    def storage(self) -> str:
        """The NumPy type in which the codes travel."""
        if self.family.startswith("float"):
            return "float32"
        return self.dtype.replace(str(self.bits), str(max(self.bits, 8)))

    @property
    def whole_range(self) -> bool:
        """Float codes cannot be narrowed."""
        return self.family.startswith("float") or self.qmax - self.qmin + 1 == 2**self.bits

    @property
    def granularity(self) -> str:
        return "tensor" if self.axis is None else "channel" if self.block_size is None else "block"

    @property
    def width(self) -> str:
        """What to add to the name of an API that has other kernels for other codes than 8-bit integers."""
        return ", float8" if self.is_float8 else "" if self.bits == 8 else f", {self.bits}-bit"

    def parameters(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Float32 scales and int32 zero points for a tensor: scalars, one a channel, or one a block."""
        scale, zero_point = np.asarray(self.scale, np.float32), np.asarray(self.zero_point, np.int32)
        if self.axis is None:
            return scale.reshape(()), zero_point.reshape(())
        wanted = [shape[self.axis]]
        if self.block_size is not None:
            wanted = list(shape)
            wanted[self.axis] = -(-shape[self.axis] // self.block_size)
        return np.broadcast_to(scale, wanted).copy(), np.broadcast_to(zero_point, wanted).copy()


def pack_nibbles(codes: Array) -> Array:
    """Two 4-bit codes a byte, the first in the low half."""
    nibbles = np.pad(codes.ravel().view(np.uint8) & np.uint8(15), (0, codes.size % 2))
    return np.asarray(nibbles[::2] | (nibbles[1::2] << np.uint8(4)))


def unpack_nibbles(packed: Array, shape: tuple[int, ...]) -> Array:
    """The unsigned codes that `pack_nibbles` packed."""
    nibbles = np.stack([packed & np.uint8(15), packed >> np.uint8(4)], axis=-1).ravel()
    return nibbles[: int(np.prod(shape))].reshape(shape)
