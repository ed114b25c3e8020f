"""A whole model as an adapter gets it, and the names under which it reports. docs/models.md describes both."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from qconform.adapters.api import Array, Outputs
from qconform.adapters.arguments.layers import BatchNorm, Weighted

INPUT = "input"
TRACKING = ("minmax", "ema", "fixed", "learned")


@dataclass
class Layer:
    """One layer, with the batch norm and the ReLU that belong to it."""

    name: str
    type: str
    #: Of one sample of its output, channels first.
    shape: list[int]
    tensors: dict[str, Array] = field(default_factory=dict)
    outputs: int = 0
    kernel: int = 1
    stride: int = 1
    padding: int = 0
    groups: int = 1
    bias: bool = False
    batch_norm: bool = False
    relu: bool = False
    skip: str = ""
    slope: float = 0.0

    @property
    def has_weights(self) -> bool:
        return "w" in self.tensors

    @property
    def channels(self) -> int:
        """How many scales its weights are reported with."""
        return self.outputs * (self.shape[0] if self.type == "batch_matmul" else 1)

    @property
    def weighted(self) -> Weighted:
        return Weighted(self.tensors["w"], self.tensors.get("bias"), self.stride, self.padding, groups=self.groups)

    @property
    def norm(self) -> BatchNorm:
        tensors = self.tensors
        return BatchNorm(tensors["gamma"], tensors["beta"], tensors["running_mean"], tensors["running_var"])


def describe_model(layers: list[dict[str, Any]], weights: Array) -> list[Layer]:
    """Give each layer its part of the weights."""
    model, start = [], 0
    for layer in layers:
        tensors = {}
        for name, shape in layer["tensors"].items():
            tensors[name] = weights[start : start + math.prod(shape)].reshape(shape).copy()
            start += math.prod(shape)
        model.append(replace(Layer(**layer), tensors=tensors))
    return model


@dataclass(frozen=True)
class Wishes:
    """What a spec asks of the quantizers. None leaves the choice to the workflow."""

    bits: int = 8
    #: These three are about activations.
    observer: str | None = None
    momentum: float | None = None
    symmetric: bool | None = None
    #: This is about weights.
    per_channel: bool | None = None

    @property
    def default(self) -> bool:
        return self == Wishes()


def model_and_wishes(layers: list[dict[str, Any]], weights: Array, **settings: Any) -> tuple[list[Layer], Wishes]:
    return describe_model(layers, weights), Wishes(**settings)


def scheme(
    qmin: int, qmax: int, *, symmetric: bool, per_channel: bool = False, tracking: str, momentum: float = 0.0
) -> Array:
    """How a quantizer is set up. One that follows the latest tensor alone is a moving average with momentum 0."""
    return np.array([qmin, qmax, symmetric, per_channel, TRACKING.index(tracking), momentum], np.float64)


def grid(place: str, scale: Any, zero_point: Any, channels: int = 0) -> Outputs:
    """The parameters at a place such as `conv.y`: one of each, or for weights one for each of the `channels`."""

    def shaped(values: Any, dtype: str) -> Array:
        flat = np.asarray(values, dtype).ravel()
        return np.broadcast_to(flat, (channels,)).copy() if channels else flat.reshape(())

    return {f"{place}_scale": shaped(scale, "float32"), f"{place}_zero_point": shaped(zero_point, "float64")}


def staged(stage: str, traces: list[Outputs]) -> Outputs:
    """Name the traces of successive batches for their stage, with one row a batch where they can change."""
    once = ("_scheme", ".quantized", ".integer", "folded", "blocked")
    return {
        f"{stage}/{name}": np.asarray(traces[-1][name]) if name.endswith(once) else np.stack([t[name] for t in traces])
        for name in traces[-1]
    }


def with_quantized_flags(model: list[Layer], trace: Outputs) -> Outputs:
    flags = {layer.name: f"{layer.name}.w_scheme" in trace for layer in model if layer.has_weights}
    return trace | {f"{name}.quantized": np.array(int(found)) for name, found in flags.items()}


def state_of(model: list[Layer], trace: Outputs, folded: bool) -> Outputs:
    """The quantizers and statistics in a trace. `folded`: batch norms are folded in before weights are quantized."""
    kept = ("_scheme", "_scale", "_zero_point", ".running_mean", ".running_var")
    state = {name: values for name, values in trace.items() if name.endswith(kept)}
    return with_quantized_flags(model, state) | {"folded": np.array(int(folded))}
