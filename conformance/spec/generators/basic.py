"""Generators that need nothing from the op."""

import math

import numpy as np

from qconform.reference.core.arguments import require
from qconform.reference.core.arrays import Array
from qconform.spec.generators import Source, check_shape, generator


@generator
def uniform(source: Source, shape: list[int], low: float = -1.0, high: float = 1.0) -> Array:
    """Floats spread evenly from `low` to `high`."""
    return low + source.unit(shape) * (high - low)


@generator
def normal(
    source: Source, shape: list[int], mean: float = 0.0, std: float = 1.0, final_std: float | None = None
) -> Array:
    """Bell-shaped floats: sums of twelve uniform ones. With `final_std`, the spread drifts along the first axis."""
    values = np.asarray(sum(source.unit(shape) for _ in range(12))) - 6
    if final_std is None or not shape:
        return np.asarray(mean + std * values)
    progress = np.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 1)) / max(shape[0] - 1, 1)
    return np.asarray(mean + (std + (final_std - std) * progress) * values)


@generator
def integers(source: Source, shape: list[int], low: int, high: int) -> Array:
    """Whole numbers from `low` to `high` inclusive."""
    require(-(2**53) <= low <= high <= 2**53, "low", "and high are no range; give low <= high, within 2^53")
    return source.integers(shape, low, high)


@generator
def repeat(source: Source, shape: list[int], values: list[float]) -> Array:
    """`values`, repeated until the shape is full."""
    check_shape(shape)
    require(values, "values", "is empty; give one value or more")
    size = math.prod(shape)
    return np.tile(np.asarray(values, np.float64).ravel(), math.ceil(size / np.size(values)))[:size].reshape(shape)
