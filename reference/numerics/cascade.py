"""Float32 sums in the order in which ATen adds up a contiguous tensor with AVX2. The terms lie along the first axis."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from qconform.reference.core.arrays import Array, f32

_LANES, _CHAINS, _LEVELS = 8, 4, 4


def _in_turn(terms: Array) -> Array:
    return f32(np.add.accumulate(terms)[-1] if len(terms) else np.zeros(terms.shape[1:]))


def _cascaded(terms: Array) -> Array:
    """Blocks of 16 or more terms are summed, then blocks of those sums, and so on. What is left over comes first."""
    block, rests = 1 << max(4, (len(terms) - 1).bit_length() // _LEVELS), []
    for _ in range(_LEVELS - 1):
        whole = len(terms) // block
        rests.append(_in_turn(terms[whole * block :]))
        terms = _in_turn(terms[: whole * block].reshape(whole, block, *terms.shape[1:]).swapaxes(0, 1))
    return f32(functools.reduce(np.add, [*rests, _in_turn(terms)]))


def _in_chains(terms: Array) -> Array:
    """Four sums take every fourth term each."""
    whole = len(terms) // _CHAINS
    chains = _cascaded(terms[: whole * _CHAINS].reshape(whole, _CHAINS, *terms.shape[1:]))
    return _in_turn(np.concatenate([chains[:1], terms[whole * _CHAINS :], chains[1:]]))


def _in_lanes(terms: Array) -> Array:
    whole = len(terms) // _LANES
    if not whole:
        return _in_chains(terms)
    lanes = _in_chains(terms[: whole * _LANES].reshape(whole, _LANES, *terms.shape[1:]))
    return _in_turn(np.concatenate([terms[whole * _LANES :], lanes]))


def cascade_sum(values: Array, axes: Sequence[int]) -> Array:
    """The sum along `axes`, which are kept with a length of 1.

    >>> cascade_sum(np.float32([[2**24, 1, 1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 1, 1, 2**24]]), [1]).tolist()
    [[16777216.0], [16777224.0]]
    """
    kept = [1 if axis in axes else size for axis, size in enumerate(values.shape)]
    long = [axis for axis, size in enumerate(values.shape) if size > 1]
    runs = [
        (is_summed, math.prod(values.shape[axis] for axis in run))
        for is_summed, run in itertools.groupby(long, lambda axis: axis in axes)
    ]
    summed = [place for place, (is_summed, _) in enumerate(runs) if is_summed]
    if not summed:
        return values
    terms = np.moveaxis(values.reshape([size for _, size in runs]), [summed[-1], *summed[:-1]], range(len(summed)))
    if summed[-1] == len(runs) - 1:
        sums = _in_lanes(terms)
    else:
        sums, columns = _in_chains(terms), terms.shape[-1]
        if len(summed) == 1:  # whole blocks of columns have one chain each
            whole = columns - columns % (_CHAINS * (_LANES if columns >= _LANES else 1))
            sums[..., :whole] = _cascaded(terms[..., :whole])
    return _in_turn(sums.reshape(-1, *kept))
