"""A model as a spec describes it: a list of layers, and one vector with all their weights."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from qconform.reference.core.arguments import (
    InvalidArgument,
    as_finite,
    require,
    require_choice,
)
from qconform.reference.core.arrays import Array
from qconform.reference.core.registry import Arguments
from qconform.reference.tensors.nodes import Node, Shape

Layers = list[dict[str, Any]]

#: The name of the model's input, which no layer may take.
INPUT = "input"
EPS, MOMENTUM = 1e-5, 0.9
MAX_ELEMENTS = 1 << 26

_WEIGHTED = {"outputs": int, "bias": True, "relu": False}
#: The keys of each type of layer, with their defaults. A type in place of a default: the key is required.
_KEYS: dict[str, dict[str, Any]] = {
    "conv": {**_WEIGHTED, "batch_norm": False, "kernel": int, "stride": 1, "padding": 0, "groups": 1},
    "linear": {**_WEIGHTED, "batch_norm": False},
    "batch_matmul": _WEIGHTED,
    "add": {"skip": str, "relu": False},
    "max_pool": {"kernel": int},
    "flatten": {},
    "prelu": {},
    "leaky_relu": {"slope": 0.01},
    "sigmoid": {},
}
_DERIVED = ("shape", "tensors")
_OF_A_BATCH_NORM = ["gamma", "beta", "running_mean", "running_var"]


def completed(layers: Layers, sample: Shape) -> Layers:
    """Check the layers, fill in their defaults, and add the `shape` of each one's output and of its `tensors`.

    >>> completed([{"name": "fc", "type": "linear", "outputs": 2}], (3,))[0]["tensors"]
    {'w': [2, 3], 'bias': [2]}
    """
    require(isinstance(layers, list) and layers, "layers", "is empty; give one layer or more")
    shapes, done = {INPUT: sample}, []
    for index, given in enumerate(layers):
        try:
            layer = _with_defaults(given)
            require(layer["name"] not in shapes, "name", f"{layer['name']} is taken; give each layer its own")
            sample, tensors = _shapes(layer, sample, shapes)
            largest = max(map(math.prod, (sample, *tensors.values())))
            require(largest <= MAX_ELEMENTS, "outputs", f"makes a tensor past {MAX_ELEMENTS:,} elements; shrink it")
        except InvalidArgument as error:
            raise InvalidArgument("layers", f"entry {index + 1}: {error}") from None
        shapes[layer["name"]] = sample
        done.append(layer | {"shape": list(sample), "tensors": {name: list(size) for name, size in tensors.items()}})
    require(
        any("w" in layer["tensors"] for layer in done), "layers", "has no weights to quantize; add a conv or linear"
    )
    return done


def _with_defaults(given: dict[str, Any]) -> dict[str, Any]:
    kind = str(given.get("type", "")).strip().lower()
    require_choice("type", kind, _KEYS)
    keys = {"name": str, "type": str, **_KEYS[kind]}
    for key in given:
        require(key in keys or key in _DERIVED, key, f"is no key of {kind}; use {', '.join(keys)}")
    layer = {}
    for key, default in keys.items():
        require(key in given or not isinstance(default, type), key, "is missing; add it")
        wanted, value = default if isinstance(default, type) else type(default), given.get(key, default)
        numeric = {wanted, type(value)} == {int, float} and abs(value) <= MAX_ELEMENTS and value == wanted(value)
        require(
            type(value) is wanted or numeric, key, f"{value!r} is not usable; give a value of type {wanted.__name__}"
        )
        layer[key] = wanted(value)
        require(wanted is not int or value >= (key != "padding"), key, f"{value} is too small; raise it")
    require(re.fullmatch(r"[a-z][a-z0-9_]*", layer["name"]), "name", "is no identifier; use a-z, digits and _")
    return layer | {"type": kind}


def _shapes(layer: dict[str, Any], sample: Shape, earlier: dict[str, Shape]) -> tuple[Shape, dict[str, Shape]]:
    kind, outputs, kernel = layer["type"], layer.get("outputs", 0), layer.get("kernel", 1)
    rank = {"conv": 3, "max_pool": 3, "batch_matmul": 3, "linear": 1}.get(kind, len(sample))
    require(len(sample) == rank, "type", f"{kind} takes samples of rank {rank}, not {list(sample)}; mend the order")
    tensors: dict[str, Shape] = {}
    if kind in ("conv", "max_pool"):
        stride, padding, groups = layer.get("stride", kernel), layer.get("padding", 0), layer.get("groups", 1)
        plane = [(size + 2 * padding - kernel) // stride + 1 for size in sample[1:]]
        require(min(plane) > 0, "kernel", f"is larger than the {list(sample[1:])} image; shrink it, or pad")
        require(sample[0] % groups == 0 == outputs % groups, "groups", "does not divide the channels; give a divisor")
        tensors = {"w": (outputs, sample[0] // groups, kernel, kernel)} if outputs else {}
        sample = (outputs or sample[0], *plane)
    elif kind == "linear":
        tensors, sample = {"w": (outputs, sample[0])}, (outputs,)
    elif kind == "batch_matmul":
        tensors, sample = {"w": (sample[0], outputs, sample[1])}, (sample[0], outputs, sample[2])
    elif kind == "add":
        require_choice("skip", layer["skip"], [name for name, shape in earlier.items() if shape == sample])
    elif kind == "flatten":
        sample = (math.prod(sample),)
    elif kind == "prelu":
        tensors = {"slope": (1,)}
    vectors = ["bias"] * layer.get("bias", 0) + _OF_A_BATCH_NORM * layer.get("batch_norm", 0)
    return sample, tensors | dict.fromkeys(vectors, (outputs,))


def complete_model(arguments: Arguments, leading: int = 2) -> None:
    """Complete `layers`, and check `x` and `weights` against them. A sample lies behind `leading` axes of `x`."""
    x, weights = (as_finite(name, arguments[name]) for name in ("x", "weights"))
    axes = "[batches, batch, ...]" if leading == 2 else "[samples, ...]"
    require(x.ndim > leading and x.size, "x", f"has shape {list(x.shape)}; give {axes}, none of them 0")
    arguments["layers"] = completed(arguments["layers"], x.shape[leading:])
    count = sum(math.prod(shape) for layer in arguments["layers"] for shape in layer["tensors"].values())
    require(weights.shape == (count,), "weights", f"has shape {list(weights.shape)}; these layers take [{count}]")
    for node in nodes(arguments["layers"], weights):
        problem = f"gives {node.name} a negative running variance; give 0 or more"
        require((node.tensors.get("running_var", np.zeros(1)) >= 0).all(), "weights", problem)


def nodes(layers: Layers, weights: Array) -> list[Node]:
    """Completed layers, each with its part of the weights."""
    built, start = [], 0
    for layer in layers:
        tensors = {}
        for name, shape in layer["tensors"].items():
            tensors[name] = weights[start : start + math.prod(shape)].reshape(shape)
            start += math.prod(shape)
        built.append(replace(Node(**layer), shape=tuple(layer["shape"]), tensors=tensors))
    return built
