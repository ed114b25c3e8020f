"""What a GPU's instructions do, where NumPy has no such operation."""

import numpy as np

from faults.plain.base import F, wide


def fma(a, b, c):
    return F(np.longdouble(F(a)) * np.longdouble(F(b)) + np.longdouble(F(c)))


def flushed(values):
    return np.where(np.abs(values) < np.finfo(F).tiny, F(0), F(values))


def to_integer(values, dtype):
    """Rounds to even, and saturates. Sums of the result wrap, as they do on the GPU."""
    limits, whole = np.iinfo(dtype), np.rint(np.nan_to_num(wide(values), nan=0.0))
    beyond = np.abs(whole) >= -float(limits.min)
    ends = np.where(whole > 0, dtype(limits.max), dtype(limits.min))
    return np.where(beyond, ends, np.where(beyond, 0, whole).astype(dtype))


def block_sum(terms, threads=32):
    """Along the last axis: each thread adds every 32nd term, and the threads' sums are then added in pairs."""
    lanes = np.zeros((*terms.shape[:-1], threads), F)
    for start in range(0, terms.shape[-1], threads):
        part = terms[..., start : start + threads]
        lanes[..., : part.shape[-1]] += part
    while lanes.shape[-1] > 1:
        lanes = np.add(*np.split(lanes, 2, -1))
    return lanes[..., 0]
