"""Rounding many scaled integers at the speed of float32, and saying which of them floats cannot decide."""

import math

import numpy as np
from numpy.typing import DTypeLike

from qconform.reference.core.arrays import Array, f32

#: So many values at a time keep the temporaries in the cache.
_BLOCK = 1 << 15
#: Twice what the roundings of a sum, its factor, their product and its shift can lose, in float32 and in float64.
_SINGLE_ERROR, _DOUBLE_ERROR = 2.0**-21, 2.0**-49
#: A larger factor saturates any sum but 0, and a larger shift leaves nothing decided. So both may stop here.
_HUGE = 2.0**100


def rounded_in_floats(
    sums: Array, factor: Array, shift: Array, limits: tuple[int, int], dtype: DTypeLike
) -> tuple[Array, Array]:
    """The nearest integers to `sums * factor + shift` within `limits`, and the flat index of those that may be wrong.

    `factor` and `shift` are float64. Each has one value, or one for each place along the same axis.

    >>> codes, unsure = rounded_in_floats(f32([1, 2, 3, 999]), np.array(0.25), np.array(0.0), (-128, 127), "int8")
    >>> codes.tolist(), unsure.tolist()
    ([0, 0, 1, 127], [1])
    """
    # A row is what lies inside the axis of the factors, or that axis itself if it is the last.
    table = sums.reshape(-1, math.prod(sums.shape[-max(factor.ndim - 1, shift.ndim - 1, 1) :]))
    factor, shift = np.minimum(factor, _HUGE), np.maximum(np.minimum(shift, _HUGE), -_HUGE)
    if max(factor.ndim, shift.ndim) > 1:
        factor, shift = (np.resize(each, (len(table), 1)) if each.ndim else each for each in (factor, shift))
    size = float(np.abs(shift).max()) + max(map(abs, limits)) + 1
    codes, unsure = _in_float32(table, f32(factor), f32(shift), limits, dtype, 0.5 - _SINGLE_ERROR * size)
    row, column = np.divmod(unsure, table.shape[1])
    factor, shift = (each[row, 0] if each.ndim > 1 else each[column] if each.ndim else each for each in (factor, shift))
    steps = (table[row, column].astype(np.float64) * factor + shift).clip(*limits)
    codes[row, column] = nearest = np.rint(steps)
    return codes.reshape(sums.shape), unsure[np.abs(steps - nearest) > 0.5 - _DOUBLE_ERROR * size]


def _in_float32(
    table: Array, factor: Array, shift: Array, limits: tuple[int, int], dtype: DTypeLike, sure: float
) -> tuple[Array, Array]:
    codes, unsure = np.empty(table.shape, dtype), np.empty(table.shape, bool)
    rows, (low, high) = max(1, _BLOCK // table.shape[1]), f32(limits)
    room = np.empty((2, rows, table.shape[1]), np.float32)
    for start in range(0, len(table), rows):
        block = slice(start, start + rows)
        steps, nearest = room[:, : len(table) - start]
        np.multiply(table[block], factor[block] if factor.ndim > 1 else factor, out=steps)
        steps += shift[block] if shift.ndim > 1 else shift
        steps.clip(low, high, out=steps)
        codes[block] = np.rint(steps, out=nearest)
        steps -= nearest
        np.greater(np.abs(steps, out=steps), sure, out=unsure[block])
    return codes, np.flatnonzero(unsure)
