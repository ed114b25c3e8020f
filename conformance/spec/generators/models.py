"""Weights and data for whole models."""

import math

import numpy as np

from qconform.reference.core.arguments import require
from qconform.reference.core.arrays import Array
from qconform.reference.models.description import completed
from qconform.spec.generators import Source, check_shape, generator

#: The middle and the half width of each of a batch norm's tensors, in a model that has been trained for a while.
_USED = {"gamma": (1.0, 0.5), "beta": (0.0, 0.5), "running_mean": (0.0, 0.25), "running_var": (0.75, 0.5)}
_FRESH = {"gamma": (1.0, 0.0), "beta": (0.0, 0.0), "running_mean": (0.0, 0.0), "running_var": (1.0, 0.0)}


@generator
def model_weights(source: Source, fresh: bool = False, given: dict[str, list[float]] | None = None) -> Array:
    """A model's weights and biases, uniform within 1 / sqrt(inputs). Its batch norms look used unless `fresh`.

    `given` sets the first values of some tensors, such as `"conv.gamma" = [1e-5]`.
    """
    x, left, parts = np.asarray(source.arguments["x"]), dict(given or {}), []
    sample = x.shape[1 if "test_x" in source.arguments else 2 :]
    require(sample, "x", "has no samples; give the batches, then the batch, then a sample's axes")
    for layer in completed(source.arguments["layers"], sample):
        shapes = layer["tensors"]
        inputs = shapes["w"][-1] if layer["type"] == "batch_matmul" else math.prod(shapes.get("w", [])[1:])
        spreads = {"slope": (0.25, 0.0), **(_FRESH if fresh else _USED)}
        for name, shape in shapes.items():
            middle, half = spreads.get(name, (0.0, 1 / math.sqrt(inputs)))
            values = middle + half * (2 * source.unit([math.prod(shape)]) - 1)
            first = left.pop(f"{layer['name']}.{name}", [])[: len(values)]
            parts.append(np.concatenate([first, values[len(first) :]]))
    require(not left, "given", f"names {', '.join(left)}, which the model lacks; write layer.tensor")
    return np.concatenate(parts)


@generator
def growing(source: Source, shape: list[int], growth: float = 0.25) -> Array:
    """Uniform batches along the first axis. The first reaches from -1 to 1, and each next one `growth` further."""
    require(
        len(shape) > 1 and min(shape) > 0 and math.prod(shape[1:]) > 1, "shape", "needs batches of two values or more"
    )
    values = (2 * source.unit(shape) - 1).reshape(shape[0], -1)
    values[:, :2] = -1, 1
    return np.asarray(values * (1 + growth * np.arange(shape[0]))[:, None]).reshape(shape)


@generator
def regression_targets(source: Source, of: str, noise: float = 0.25) -> Array:
    """One target for each row of the input named `of`: a fixed bent function of the row, plus uniform noise."""
    require(of in ("x", "test_x") and of in source.arguments, "of", "names no earlier input; give x or test_x")
    x = np.asarray(source.arguments[of], np.float64)
    require(x.ndim == 2 and x.size, "of", f"names a tensor of shape {list(x.shape)}; it needs [samples, features]")
    check_shape(x.shape)
    terms = (column * (-1) ** index + np.abs(column) - 0.5 for index, column in enumerate(x.T))
    return np.asarray(sum(terms) / math.sqrt(x.shape[1]) + noise * (2 * source.unit([len(x)]) - 1))[:, None]
