"""The params of `block_quantize` and `block_dequantize`, and the reading of packed codes."""

from __future__ import annotations

import re
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from qconform.adapters.api import Array, supported_if

_GROUPS = re.compile(r"(u?)int(\d)(_offset)?")


@dataclass(frozen=True)
class Blocks:
    format: str
    block_size: int
    block_rows: int
    float_dtype: str
    shape: list[int]
    exponent: str | None = None
    method: str | None = None

    @classmethod
    def among(cls, arguments: dict[str, Any]) -> Blocks:
        """From params that come with inputs which the caller has no use for."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls) if field.name in arguments})

    @property
    def family(self) -> str:
        """Of integers: "symmetric", "zero_point" or "offset". Otherwise "mx", "nvfp4", "float8", or the name."""
        if match := _GROUPS.fullmatch(self.format):
            return "offset" if match[3] else "zero_point" if match[1] else "symmetric"
        return next((name for name in ("mx", "nvfp4", "float8") if self.format.startswith(name)), self.format)

    @property
    def bits(self) -> int:
        """Of a code: the first digit in the format's name."""
        return int(next(filter(str.isdigit, self.format)))

    @property
    def middle(self) -> int:
        """What lies between a signed code and the unsigned one."""
        return 1 << (self.bits - 1)

    def require_method(self, *methods: str) -> None:
        supported_if(self.method in (None, *methods), f"the library has no {self.method} quantizer for this format")

    def require_one_exponent_rule(self) -> None:
        supported_if(self.exponent is None, "the library has no choice of the shared exponent")

    def require_rows(self) -> None:
        supported_if(self.block_rows == 1, "a block lies within one row")

    def require_whole_blocks(self) -> None:
        whole = self.shape[0] % self.block_rows == 0 and self.shape[1] % self.block_size == 0
        supported_if(whole, "the matrix must hold whole blocks")

    def require_type(self, *dtypes: str) -> None:
        supported_if(self.float_dtype in dtypes, f"this format takes {' or '.join(dtypes)} only")

    def row_bytes(self, words: Array) -> Array:
        """The bytes of each row, without the padding to whole words or blocks."""
        return (
            np.ascontiguousarray(words).view(np.uint8).reshape(len(words), -1)[:, : -(-self.shape[1] * self.bits // 8)]
        )


def unpacked(packed: Array, bits: int, count: int) -> Array:
    """The first `count` numbers of each row of bytes, the first of them in the lowest bits."""
    stream = np.unpackbits(packed, axis=1, count=count * bits, bitorder="little").reshape(len(packed), count, bits)
    return np.packbits(stream, axis=2, bitorder="little")[..., 0]


def packed_rows(numbers: Array, bits: int) -> Array:
    """The reverse of `unpacked`."""
    stream = np.unpackbits(numbers.astype(np.uint8)[..., None], axis=2, count=bits, bitorder="little")
    return np.packbits(stream.reshape(len(numbers), -1), axis=1, bitorder="little")


def in_words(packed: Array, dtype: str) -> Array:
    """Rows of bytes as rows of 32-bit words."""
    return np.pad(packed, [(0, 0), (0, -packed.shape[1] % 4)]).view(dtype)


def high_nibbles_first(packed: Array, shape: list[int]) -> Array:
    flat = packed.reshape(-1, 1)
    return np.hstack([flat >> 4, flat & 15]).ravel()[: shape[0] * shape[1]].reshape(shape)


def e8m0_values(exponents: Array) -> Array:
    return np.where(exponents == 255, np.nan, np.ldexp(1.0, exponents.astype(int) - 127)).astype(np.float32)


def e8m0_bytes(scales: Array) -> Array:
    return np.where(np.isnan(scales), 255, np.frexp(scales)[1] + 126).astype(np.uint8)
