"""Generators for the learned quantizers."""

import numpy as np

from qconform.reference.core.arguments import as_tensor
from qconform.reference.core.arrays import Array
from qconform.spec.generators import Source, check_shape, generator
from qconform.spec.generators.quantize import edges, ties


@generator
def ties_and_edges(source: Source, shape: list[int]) -> Array:
    """Of every 216 values, 54 from `edges` and the rest from `ties`. It also takes the grid of a `log2_scale`."""
    if "log2_scale" in source.arguments:
        exponents = np.ceil(as_tensor("log2_scale", source.arguments["log2_scale"], "float32")).astype(np.int32)
        source = Source(source.key, {**source.arguments, "scale": np.ldexp(1.0, exponents), "zero_point": 0})
    position = np.arange(check_shape(shape)).reshape(shape)
    return np.where(position % 216 < 54, edges(source, shape), ties(source, shape))
