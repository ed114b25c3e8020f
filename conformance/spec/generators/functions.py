"""Generators of codes for softmax and layer normalization."""

import numpy as np

from qconform.reference.core.arguments import require
from qconform.reference.core.arrays import Array
from qconform.spec.generators import Source, check_shape, generator


@generator
def bell_codes(source: Source, shape: list[int]) -> Array:
    """Codes of `dtype` in a bell that fills the range, so that a few in each row stand out, as logits do."""
    require("x_scale" in source.arguments, "generator", "needs an op with a quantized x; choose another")
    limits = np.iinfo(source.arguments["dtype"])
    return np.asarray(sum(source.integers(shape, limits.min, limits.max) for _ in range(4)) // 4)


@generator
def one_peak(source: Source, shape: list[int], peak: int, rest: int) -> Array:
    """The code `rest`, and at one random place in each row `peak`: the scores of a classifier that is sure."""
    require(len(shape) > 0, "shape", "is empty; give at least the length of a row")
    check_shape(shape)
    return np.where(np.arange(shape[-1]) == source.integers([*shape[:-1], 1], 0, shape[-1] - 1), peak, rest)
