"""Dequantizing the rows that are looked up in a table."""

import numpy as np

from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.rules import Step
from qconform.reference.numerics.floats import fma
from qconform.reference.tensors.grid import Grid


@Step
def row_codes(w: Array, ids: Array, table: Grid) -> Array:
    return np.asarray(w[ids])


@row_codes.convention("rows-start-on-whole-bytes", fault=True, advice="Give a 4-bit table rows of even width.")
def _whole_bytes(w: Array, ids: Array, table: Grid) -> Array:
    """A row of 4-bit codes that starts in the middle of a byte is read from that byte's start. It gets the last code of
    the row before it, and its own move up by one."""
    starts = ids.astype(np.int64)[..., None] * w.shape[1]
    return np.asarray(w.ravel()[starts - starts % 2 * (table.qmax - table.qmin < 16) + np.arange(w.shape[1])])


@Step
def row_values(codes: Array, ids: Array, table: Grid) -> Array:
    """`table` has a scale and a zero point for each row of the whole table."""
    return f32((f32(codes) - table.zero_point[ids]) * table.scale[ids])


@row_values.convention("row-offset-premultiplied")
def _premultiplied(codes: Array, ids: Array, table: Grid) -> Array:
    """A row keeps the value of its lowest code as a float32, and adds that to code * scale. So a value near zero is
    only as exact as the largest of its row."""
    lowest, scale = f32(table.qmin), table.scale[ids]
    return fma(f32(codes) - lowest, scale, f32((lowest - table.zero_point[ids]) * scale))


@row_values.convention("row-grid-in-float16")
def _in_float16(codes: Array, ids: Array, table: Grid) -> Array:
    """A row keeps its scale and the value of its lowest code in float16, which has about three decimal digits."""
    lowest, scale = f32(table.qmin), table.scale[ids]
    halves = (f32(part.astype(np.float16)) for part in (scale, f32((lowest - table.zero_point[ids]) * scale)))
    return fma(f32(codes) - lowest, *halves)


@row_values.convention("row-scales-ignored", fault=True, advice="Give the table one scale.")
def _first_scale(codes: Array, ids: Array, table: Grid) -> Array:
    """Every row is dequantized with the scale of the first."""
    return row_values.standard(codes, np.zeros_like(ids), table)
