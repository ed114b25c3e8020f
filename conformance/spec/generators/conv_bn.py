"""Inputs whose shapes follow from a layer's weights."""

import numpy as np

from qconform.reference.core.arguments import as_tensor, require
from qconform.reference.core.arrays import Array
from qconform.reference.tensors.kernels.convolution import Geometry
from qconform.spec.generators import Source, generator
from qconform.spec.generators.basic import uniform


def _earlier(source: Source, name: str, ranks: tuple[int, ...]) -> Array:
    require(name in source.arguments, "generator", f"needs {name}; use it for an input that comes after {name}")
    tensor = as_tensor(name, source.arguments[name], "float32")
    require(tensor.ndim in ranks and tensor.size, name, f"has shape {list(tensor.shape)}; give rank {ranks}, not empty")
    return tensor


@generator
def per_output(source: Source, low: float = -1.0, high: float = 1.0, signed: bool = False) -> Array:
    """One float for each output of `w`, from `low` to `high`. With `signed`, every other one is negated."""
    outputs = len(_earlier(source, "w", (2, 4)))
    values = uniform(source, [outputs], low, high)
    return np.where(signed & (np.arange(outputs) % 2 == 1), -values, values)


@generator
def output_gradient(source: Source) -> Array:
    """Floats from -1 to 1 in the shape of the output of `conv_bn`."""
    w = _earlier(source, "w", (2, 4))
    x = _earlier(source, "x", (w.ndim + 1,))
    if w.ndim == 2:
        return uniform(source, [*x.shape[:2], len(w)])
    given = {
        name: source.arguments[name] for name in ("stride", "padding", "dilation", "groups") if name in source.arguments
    }
    return uniform(source, [len(x), *Geometry.of(**given).output_shape(x[0], w)])
