"""Streams on which clipping pays."""

import numpy as np

from qconform.reference.core.arguments import require
from qconform.reference.core.arrays import Array
from qconform.spec.generators import Source, check_shape, generator
from qconform.spec.generators.basic import normal


@generator
def long_tailed(
    source: Source,
    shape: list[int],
    final_std: float = 1.0,
    rectified: bool = False,
    first_batch: float | None = None,
    outlier: float | None = None,
) -> Array:
    """Products of two bell-shaped floats, whose spread drifts from 1 to `final_std` along the first axis.

    With `rectified`, negative values become 0. `first_batch` fills the first row, and `outlier` replaces the
    middle element of the whole stream.
    """
    require(shape and all(shape), "shape", "holds no batch; give sizes from 1 up")
    values = np.array(normal(source, shape, final_std=final_std) * normal(source, shape))
    if rectified:
        values[values < 0] = 0
    if first_batch is not None:
        values[0] = first_batch
    if outlier is not None:
        values.flat[values.size // 2] = outlier
    return values


@generator
def scaled_batches(source: Source, size: int, spreads: list[float]) -> Array:
    """One batch for each of `spreads`: the same `size` long-tailed values, times that spread.

    Nothing is random, so the same spreads in another order give the same data in another order.
    """
    check_shape([len(spreads), size])
    evenly = (2 * np.arange(size) + 1 - size) / size
    return np.outer(spreads, evenly / (1.05 - np.abs(evenly)))
