"""Cutting a matrix into the blocks of a format."""

from dataclasses import dataclass

import numpy as np

from qconform.reference.core.arguments import require, require_choice, require_room
from qconform.reference.core.arrays import Array
from qconform.reference.core.registry import Arguments
from qconform.reference.tensors.blockwise.formats import BLOCK_FORMATS, BlockFormat, Parts
from qconform.reference.tensors.formats import REAL_FORMATS, Format


@dataclass(frozen=True)
class Blocking:
    """A matrix of one shape in one block format.

    >>> Blocking.of("int4", (1, 5), block_size=3).split(np.arange(5)[None]).tolist()
    [[[0, 1, 2], [3, 4, 4]]]
    """

    format: BlockFormat
    shape: tuple[int, ...]
    block_size: int
    block_rows: int
    #: The type of the weights.
    real: Format

    @classmethod
    def of(
        cls,
        format: str,
        shape: tuple[int, ...],
        block_size: int | None = None,
        block_rows: int = 1,
        float_dtype: str = "float32",
    ) -> "Blocking":
        require_choice("format", format, list(BLOCK_FORMATS))
        require_choice("float_dtype", float_dtype, list(REAL_FORMATS))
        record, shape = BLOCK_FORMATS[format], tuple(shape)
        size = (record.block_size or shape[1]) if block_size is None else block_size
        for name, count in (("block_size", size), ("block_rows", block_rows)):
            require(count >= 1, name, f"is {count}; give 1 or more")
        if record.has_fixed_size:
            require(size == record.block_size, "block_size", f"is always {record.block_size} in {format}; leave it out")
        if record.has_fixed_size or record.flat:
            require(block_rows == 1, "block_rows", f"is always 1 in {format}; leave it out")
        unit = record.layout.unit
        require(
            shape[1] % unit == 0, "format", f"{format} has no rows of {shape[1]}; give a multiple of {unit} columns"
        )
        blocking = cls(record, shape, size, block_rows, REAL_FORMATS[float_dtype])
        require_room("block_size", (*blocking.grid, block_rows, size))
        return blocking

    @classmethod
    def given(cls, arguments: Arguments, shape: tuple[int, ...]) -> "Blocking":
        """From the params of an op, with or without their defaults."""
        given = {name: arguments[name] for name in ("block_size", "block_rows", "float_dtype") if name in arguments}
        return cls.of(arguments["format"], shape, **given)

    @property
    def grid(self) -> tuple[int, int]:
        """How many blocks there are, down and across."""
        rows, columns = self._matrix
        return -(-rows // self.block_rows), -(-columns // self.block_size)

    @property
    def _matrix(self) -> tuple[int, ...]:
        return (1, self.shape[0] * self.shape[1]) if self.format.flat else self.shape

    def split(self, values: Array) -> Array:
        """One block along each last axis. A short block repeats its last values, which leaves its range as it is."""
        (down, across), matrix = self.grid, values.reshape(self._matrix)
        missing = [(0, down * self.block_rows - len(matrix)), (0, across * self.block_size - matrix.shape[1])]
        whole = np.pad(matrix, missing, "edge") if np.any(missing) else matrix
        return whole.reshape(down, self.block_rows, across, -1).swapaxes(1, 2).reshape(down, across, -1)

    def join(self, blocks: Array) -> Array:
        """The matrix that was split. One value a block is spread over the block."""
        (down, across), (rows, columns) = self.grid, self._matrix
        if blocks.shape != (shape := (down, across, self.block_rows * self.block_size)):
            blocks = np.broadcast_to(blocks, shape).copy()
        whole = blocks.reshape(down, across, self.block_rows, -1).swapaxes(1, 2).reshape(down * self.block_rows, -1)
        return whole[:rows, :columns].reshape(self.shape)

    def split_parts(self, parts: Parts) -> Parts:
        """Each part with the numbers of one block along its last axis."""
        by_block = {name: np.reshape(part, (*self.grid, -1)) for name, part in parts.items() if name not in _SPECIAL}
        return parts | by_block | ({"codes": self.split(parts["codes"])} if "codes" in parts else {})

    def join_parts(self, parts: Parts) -> Parts:
        matrices = {name: part.reshape(self.grid[0], -1) for name, part in parts.items() if name not in _SPECIAL}
        return parts | matrices | {"codes": self.join(parts["codes"])}


#: The parts that are not a few numbers for each block.
_SPECIAL = ("codes", "tensor_scale")
