"""Dequantizing the rows that are looked up in a table."""

from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.rules import Step
from qconform.reference.tensors.grid import Grid


@Step
def row_values(codes: Array, ids: Array, table: Grid) -> Array:
    """`table` has a scale and a zero point for each row of the whole table."""
    return f32((f32(codes) - table.zero_point[ids]) * table.scale[ids])
