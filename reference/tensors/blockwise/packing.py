"""How a block format lays its numbers out in bytes. Both layouts work on the unsigned bit patterns of each part."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from qconform.reference.core.arrays import Array

Patterns = dict[str, Array]


@dataclass(frozen=True)
class Stream:
    """The codes of a row, one after another, and zeros up to a whole byte. The scales are tensors of their own.

    >>> Stream(3).pack({"codes": np.uint8([[1, 2, 7]])}).tolist()
    [[209, 1]]
    >>> Stream(4, "big").pack({"codes": np.uint8([[1, 2, 7]])}).tolist()
    [[18, 112]]
    """

    bits: int
    #: "little": the first code takes the lowest bits of the first byte.
    order: Literal["little", "big"] = "little"
    parts = ("codes",)
    #: A row is a whole multiple of so many codes.
    unit = 1

    def row_bytes(self, columns: int) -> int:
        return -(-columns * self.bits // 8)

    def columns(self, row_bytes: int) -> int:
        return row_bytes * 8 // self.bits

    def pack(self, patterns: Patterns) -> Array:
        rows, columns = patterns["codes"].shape
        codes = _in_groups(patterns["codes"], len(self._shifts))
        words = np.zeros(codes.shape[:2], self._word)
        for place, shift in enumerate(self._shifts):
            words |= codes[..., place].astype(self._word) << shift
        used = words[..., None].view(np.uint8)[..., : self._word_bytes]
        return np.ascontiguousarray(used.reshape(rows, -1)[:, : self.row_bytes(columns)])

    def unpack(self, packed: Array, columns: int) -> Patterns:
        used = _in_groups(packed, self._word_bytes)
        words = _in_groups(used, self._word.itemsize).view(self._word)[..., 0, 0]
        codes = np.stack([(words >> shift).astype(np.uint8) for shift in self._shifts], -1)
        return {"codes": codes.reshape(len(packed), -1)[:, :columns] & np.uint8(2**self.bits - 1)}

    @property
    def _word_bytes(self) -> int:
        """The fewest bytes that hold a whole number of codes."""
        return int(np.lcm(self.bits, 8)) // 8

    @property
    def _word(self) -> np.dtype[np.unsignedinteger]:
        return np.dtype("u1" if self._word_bytes == 1 else "<u8")

    @property
    def _shifts(self) -> Array:
        shifts = np.arange(0, 8 * self._word_bytes, self.bits, dtype=self._word)
        return shifts if self.order == "little" else shifts[::-1]


def _in_groups(values: Array, size: int) -> Array:
    """Cut the last axis into groups, and fill the last one with zeros."""
    if missing := -values.shape[-1] % size:
        values = np.pad(values, [*[(0, 0)] * (values.ndim - 1), (0, missing)])
    return np.ascontiguousarray(values).reshape(*values.shape[:-1], -1, size)


class Field(NamedTuple):
    """Some bits of each of `length` numbers of one part.

    From `byte` on, `run` bytes hold one number each in their lowest bits. The next `run` numbers go into the next bits
    of the same bytes, and when those are full, the next `run` bytes begin.
    """

    part: str
    byte: int
    length: int
    bits: int
    run: int = 1
    #: The lowest bit of each number that this field holds.
    from_bit: int = 0
    #: Which of the part's numbers is the first here, and at which bit of its byte it starts.
    first: int = 0
    at_bit: int = 0

    @property
    def shape(self) -> tuple[int, int, int]:
        """The groups of bytes, the numbers in one byte, and the bytes of a group."""
        in_a_byte = min(8 // self.bits, self.length // self.run)
        return self.length // (in_a_byte * self.run), in_a_byte, self.run

    @property
    def bytes(self) -> slice:
        return slice(self.byte, self.byte + self.shape[0] * self.run)

    @property
    def numbers(self) -> slice:
        return slice(self.first, self.first + self.length)

    @property
    def shifts(self) -> Array:
        return np.arange(self.at_bit, 8, self.bits, dtype=np.uint8)[: self.shape[1]]


def half_field(part: str, byte: int) -> tuple[Field, Field]:
    """One float16, with its low byte first."""
    return Field(part, byte, 1, 8), Field(part, byte + 1, 1, 8, from_bit=8)


@dataclass(frozen=True)
class Struct:
    """Records of a fixed size, each with its own scales, as GGUF has them.

    >>> layout = Struct((Field("scale", 0, 1, 8), Field("codes", 1, 4, 4, run=2)))
    >>> layout.pack({"scale": np.uint8([[127]]), "codes": np.uint8([[1, 2, 3, 4]])}).tobytes().hex()
    '7f3142'
    """

    fields: tuple[Field, ...]

    @cached_property
    def parts(self) -> dict[str, int]:
        """How many numbers of each part a record holds."""
        return {field.part: field.numbers.stop for field in sorted(self.fields, key=lambda field: field.numbers.stop)}

    @property
    def unit(self) -> int:
        return self.parts["codes"]

    @property
    def size(self) -> int:
        return int(max(field.bytes.stop for field in self.fields))

    def row_bytes(self, columns: int) -> int:
        return columns // self.unit * self.size

    def columns(self, row_bytes: int) -> int:
        return row_bytes // self.size * self.unit

    def pack(self, patterns: Patterns) -> Array:
        records = np.zeros((patterns["codes"].size // self.unit, self.size), np.uint8)
        for field in self.fields:
            numbers = patterns[field.part].reshape(len(records), -1)[:, field.numbers]
            bits = (numbers >> field.from_bit).astype(np.uint8, copy=False) & np.uint8(2**field.bits - 1)
            bits = bits.reshape(-1, *field.shape)
            for place, shift in enumerate(field.shifts):
                records[:, field.bytes] |= (bits[:, :, place] << shift).reshape(len(records), -1)
        return records.reshape(len(patterns["codes"]), -1)

    def unpack(self, packed: Array, columns: int) -> Patterns:
        records = packed.reshape(-1, self.size)
        wide = {field.part for field in self.fields if field.from_bit >= 8}
        patterns = {
            part: np.zeros((len(records), count), np.uint16 if part in wide else np.uint8)
            for part, count in self.parts.items()
        }
        for field in self.fields:
            held = records[:, field.bytes].reshape(len(records), -1, field.run)
            bits = np.stack([held >> shift for shift in field.shifts], 2) & np.uint8(2**field.bits - 1)
            numbers = patterns[field.part][:, field.numbers]
            numbers |= bits.reshape(numbers.shape).astype(numbers.dtype, copy=False) << field.from_bit
        return {part: numbers.reshape(len(packed), -1) for part, numbers in patterns.items()}


Layout = Stream | Struct
