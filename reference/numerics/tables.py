"""Real functions as TFLite's 16-bit kernels compute them: by interpolating in a table. Codes are int64 arrays."""

import functools
from collections.abc import Callable

import numpy as np

from qconform.reference.core.arrays import Array
from qconform.reference.numerics.fixed_functions import saturated
from qconform.reference.numerics.fixed_point import i64
from qconform.reference.numerics.integers import half_away

#: `table_logistic` and `table_tanh` take x times this.
TABLE_UNIT = 3 * 4096
_SEGMENTS = 512


@functools.cache
def _sigmoid_table() -> Array:
    """2^16 * sigmoid(i / 24), raised by half of what a straight line misses midway to the next entry."""
    values = 2**16 / (1 + np.exp(-np.arange(511) / 48))
    entries, midway, following = values[:-1:2], values[1::2], values[2::2]
    return i64(np.append(np.rint(entries + (midway - (entries + following) / 2) / 2), 2**16 - 1))


def _between_entries(x: Array, fraction_bits: int) -> tuple[Array, Array]:
    """The table's value at |x|, with `fraction_bits` more bits, and whether |x| lies beyond the table."""
    table, index = _sigmoid_table(), np.abs(x) >> fraction_bits
    start = np.minimum(index, 254)
    rise = (table[start + 1] - table[start]) * (np.abs(x) % (1 << fraction_bits))
    return (table[start] << fraction_bits) + rise, index > 254


def table_logistic(x: Array) -> Array:
    """2^15 * sigmoid(x / TABLE_UNIT).

    >>> table_logistic(i64([0, TABLE_UNIT])).tolist()
    [16384, 23956]
    """
    value, beyond = _between_entries(x, 9)
    value = np.where(beyond, 32767 << 10, value)
    return i64((np.where(x >= 0, value, (1 << 25) - 1 - value) + 512) >> 10)


def table_tanh(x: Array) -> Array:
    """2^15 * tanh(x / TABLE_UNIT), as 2 * sigmoid(2 x) - 1."""
    value, beyond = _between_entries(x, 8)
    value = np.where(beyond, 65535 << 8, value) - (1 << 23)
    return i64((np.where(x >= 0, value, -1 - value) + 128) >> 8)


def fitted_table(function: Callable[[Array, int], Array], low: Array, high: Array, per_unit: Array, side: int) -> Array:
    """513 values of `function` from `low` to `high`, times `per_unit`, in the precision of those three.

    Each is moved by half of what a straight line misses midway to the next. The function takes the `side` toward which
    it is to err, and the table errs toward that side.
    """
    two = low.dtype.type(2)
    stride = (high - low) / low.dtype.type(_SEGMENTS)
    points = low + np.arange(_SEGMENTS + 1, dtype=low.dtype) * stride
    entries, midway = (half_away(function(x, side) * per_unit) for x in (points[:-1], points[:-1] + stride / two))
    entries -= half_away((half_away((function(points[1:], -side) * per_unit + entries) / two) - midway) / two)
    last = half_away(function(np.reshape(high, 1), side) * per_unit)
    return i64(np.clip(np.nan_to_num(np.append(entries, last)), -(2**15), 2**15 - 1))


def interpolated(table: Array, codes: Array) -> Array:
    """Look up 16-bit codes in a table of 513 entries: 9 bits choose a segment, and 7 the place in it."""
    index, place = np.divmod(saturated(codes, 16) + 2**15, 128)
    slope = (table[index + 1] - table[index]).astype(np.int16)
    return i64((table[index] + ((slope * place + 64) >> 7)).astype(np.int16))
