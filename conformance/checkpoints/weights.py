"""A quantized matrix in memory, and the way through it: a few rows at a time, with one answer for each cell.

A *cell* is what a verdict points at: the part of a block that lies in one row, or a piece of that if it is long.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import gguf
import numpy as np

from qconform.reference.blocks.blockwise.schemes import dequantized
from qconform.reference.core.arrays import Array, f32
from qconform.reference.tensors.blockwise.blocking import Blocking
from qconform.reference.tensors.blockwise.formats import BLOCK_FORMATS, Parts
from qconform.reference.tensors.blockwise.packing import Struct

#: So many weights at a time stay in the CPU's cache.
_CHUNK = 1 << 17
_LONGEST_CELL, _PIECE = 256, 64

Rows = slice | Array


@dataclass(frozen=True)
class Coded:
    """In a format of the reference. Leading axes, such as that of the experts, count as more rows."""

    format: str
    parts: Parts
    block_size: int
    block_rows: int = 1
    #: The type of the scales, where the format leaves that open.
    float_dtype: str = "float32"
    #: Where each column lies in the float weights, if the blocks are no runs of neighbours there.
    columns: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.parts["codes"].shape

    @cached_property
    def blocking(self) -> Blocking:
        return Blocking.of(self.format, self.shape, self.block_size, self.block_rows, self.float_dtype)

    @property
    def is_gguf(self) -> bool:
        return isinstance(BLOCK_FORMATS[self.format].layout, Struct)

    @property
    def label(self) -> str:
        if self.is_gguf:
            return self.format.removeprefix("gguf_").upper()
        if BLOCK_FORMATS[self.format].has_fixed_size:
            return self.format
        if self.block_size == self.shape[1] and self.block_rows in (1, self.shape[0]):
            return f"{self.format} by {'row' if self.block_rows == 1 else 'tensor'}"
        return f"{self.format} by {f'{self.block_rows}x' * (self.block_rows > 1)}{self.block_size}"

    def rows(self, rows: Rows) -> "Coded":
        """They must be whole blocks."""
        blocks = rows if self.block_rows == 1 else np.arange(self.shape[0])[rows][:: self.block_rows] // self.block_rows
        parts = {
            name: part if name == "tensor_scale" else part[rows if name == "codes" else blocks]
            for name, part in self.parts.items()
        }
        return replace(self, parts=parts)

    @property
    def values(self) -> Array:
        return f32(dequantized(self.parts, self.blocking))


@dataclass(frozen=True)
class Packed:
    """In a GGUF format that the reference lacks, such as the IQ types. The `gguf` package decodes it."""

    type: gguf.GGMLQuantizationType
    data: Array
    is_gguf = True
    block_rows = 1
    columns = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(gguf.quant_shape_from_byte_shape(self.data.shape, self.type))

    @property
    def block_size(self) -> int:
        return int(gguf.GGML_QUANT_SIZES[self.type][0])

    @property
    def label(self) -> str:
        return str(self.type.name)

    def rows(self, rows: Rows) -> "Packed":
        return replace(self, data=self.data[rows])

    @property
    def values(self) -> Array:
        return f32(gguf.dequantize(self.data, self.type))


Weights = Coded | Packed


def cell_size(w: Weights) -> int:
    return w.block_size if w.block_size <= _LONGEST_CELL else _PIECE


def cells(values: Array, w: Weights) -> Array:
    """One cell along the last axis. A short one is filled with zeros."""
    size = cell_size(w)
    if missing := -values.shape[1] % size:
        values = np.pad(values, [(0, 0), (0, missing)])
    return values.reshape(len(values), -1, size)


def any_in_cell(marks: Array, w: Weights) -> Array:
    """Eight marks at a time are several times as fast as one."""
    marks = np.ascontiguousarray(cells(marks, w))
    if marks.shape[-1] % 8:
        return np.asarray(marks.any(-1))
    return np.asarray(np.bitwise_or.reduce(np.moveaxis(marks.view(np.uint64), -1, 0).copy()) != 0)


def chunks(w: Weights) -> list[slice]:
    count = max(_CHUNK // (w.shape[1] * w.block_rows), 1) * w.block_rows
    return [slice(start, start + count) for start in range(0, w.shape[0], count)]


def by_rows(measure: Callable[..., Array], x: Array, w: Weights) -> Array:
    """Join what `measure(x, w)` gives for each few rows. `x` has the file's type, and `measure` gets float32."""
    return np.concatenate([measure(f32(x[rows]), w.rows(rows)) for rows in chunks(w)])


def whole_blocks(rows: Array, w: Weights) -> Array:
    """These rows, and those that share a block with them."""
    widened = (np.unique(rows // w.block_rows)[:, None] * w.block_rows + np.arange(w.block_rows)).ravel()
    return np.asarray(widened[widened < w.shape[0]])


def sample(rows: Array, w: Weights, size: int) -> Array:
    """An even choice among these rows, of about so many weights."""
    count = min(-(-size // (w.shape[1] * w.block_rows)), len(rows))
    return whole_blocks(rows[np.linspace(0, len(rows) - 1, count).astype(int)], w)
