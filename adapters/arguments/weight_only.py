"""The arguments of `weight_only_matmul`, restated in the ways in which libraries store weights."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from qconform.adapters.api import Array, supported_if

_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
#: Of each float type that holds scales: its binary digits, its smallest positive value and its largest.
_FLOATS = {
    "float32": (24, 2.0**-149, float(np.finfo(np.float32).max)),
    "float16": (11, 2.0**-24, 65504.0),
    "bfloat16": (8, 2.0**-133, 255 * 2.0**120),
    "float8_e4m3fn": (4, 2.0**-9, 448.0),
    "float8_e8m0fnu": (1, 2.0**-127, 2.0**127),
}


@dataclass(frozen=True)
class Product:
    """Floats travel as float32, with values of `float_dtype`. The parts of blocks are [out, blocks]."""

    x: Array
    w: Array
    scale: Array
    w_dtype: str
    block_size: int
    float_dtype: str
    accuracy: str | None
    fed: list[str] | None
    zero_point: Array | None = None
    offset: Array | None = None
    block_index: Array | None = None
    bias: Array | None = None

    @property
    def out(self) -> int:
        return len(self.w)

    @property
    def k(self) -> int:
        return int(self.w.shape[1])

    @property
    def rows(self) -> Array:
        return self.x.reshape(-1, self.k)

    def shaped(self, y: Array) -> Array:
        """From one result a row to the shape of the op's output."""
        return y.reshape(*self.x.shape[:-1], self.out)

    @property
    def is_integer(self) -> bool:
        return "int" in self.w_dtype

    @property
    def bits(self) -> int:
        return int(re.findall(r"\d+", self.w_dtype)[0])

    @property
    def middle(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def is_symmetric(self) -> bool:
        return self.zero_point is None and self.offset is None

    @property
    def unsigned_codes(self) -> Array:
        """Integer codes counted from their lowest, or the bits of E2M1 codes."""
        if self.w_dtype == "float4_e2m1fn":
            return np.asarray(np.searchsorted(_E2M1, np.abs(self.w)) + 8 * np.signbit(self.w), np.uint8)
        return np.asarray(self.w.astype(np.int16) + self._shift, np.uint8)

    @property
    def signed_codes(self) -> Array:
        return np.asarray(self.unsigned_codes.astype(np.int16) - self.middle, np.int8)

    @property
    def zero_points(self) -> Array:
        """Those of the `unsigned_codes`."""
        return np.full_like(self.scale, self.middle) if self.zero_point is None else self.zero_point + self._shift

    @property
    def has_whole_zero_points(self) -> bool:
        """Whether each is itself a code."""
        return bool(np.isin(self.zero_points, range(2**self.bits)).all())

    @property
    def _shift(self) -> int:
        return self.middle * self.w_dtype.startswith("int")

    def value_of(self, code: int, dtype: str) -> Array:
        """What an unsigned code means in each block, for a library that stores that in place of a zero point."""
        offset = 0.0 if self.offset is None else self.offset
        return held("offsets", (code - self.zero_points.astype(np.float64)) * self.scale + offset, dtype)

    def require_plain_blocks(self, sizes: tuple[int, ...] = ()) -> None:
        """Whole blocks of neighbouring columns and, if `sizes` are given, of one of those."""
        supported_if(self.block_index is None, "its blocks are runs of neighbouring columns")
        supported_if(not sizes or self.block_size in sizes, f"its blocks have {' or '.join(map(str, sizes))} codes")
        supported_if(self.k % self.block_size == 0, "it has whole blocks only")

    def require_one_kernel(self) -> None:
        supported_if(self.accuracy is None, "it has no setting for the accuracy of activations")
        supported_if(not self.fed, "it treats constants and inputs alike")


def held(what: str, values: Array, dtype: str) -> Array:
    """The values as float32, if they are values of `dtype`: an adapter never rounds."""
    digits, smallest, largest = _FLOATS[dtype]
    sizes = np.abs(values.astype(np.float64))
    fits = (np.ldexp(np.frexp(sizes)[0], digits) % 1 == 0) & (sizes % smallest == 0) & (sizes <= largest)
    supported_if(fits.all(), f"it stores {what} in {dtype}, which cannot hold these")
    return values.astype(np.float32)


def exponent_bytes(scale: Array) -> Array:
    """The E8M0 bytes of MX."""
    supported_if((held("scales", scale, "float8_e8m0fnu") > 0).all(), "its scales are positive")
    return np.asarray(np.frexp(scale)[1] + 126, np.uint8)


def bit_stream(codes: Array, bits: int) -> Array:
    """Each row as a little-endian stream of bits, filled up to a whole byte.

    >>> bit_stream(np.uint8([[1, 2, 3]]), 4).tolist()
    [[33, 3]]
    """
    spread = np.unpackbits(codes.astype(np.uint8)[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(spread.reshape(*codes.shape[:-1], -1), axis=-1, bitorder="little")
