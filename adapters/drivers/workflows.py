"""The order of calls in `qat_parity` and `qat_training`, which is the same for every framework."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any, Protocol

import numpy as np

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.models import Layer, Wishes, describe_model, staged, state_of, with_quantized_flags
from qconform.adapters.drivers.devices import close_stage

FIRST_UPDATES = 5


class Traceable(Protocol):
    def trace(self, x: Array, training: bool) -> Outputs:
        """One forward pass, with what each layer gave and each quantizer used. Evaluation stops the observers."""


class Convertible(Traceable, Protocol):
    def trace_converted(self, x: Array) -> Outputs:
        """Convert to integers, and run that model."""


class Trainable(Traceable, Protocol):
    #: Batch norms are folded in before weights are quantized.
    folded: bool

    def update(self, x: Array, labels: Array, traced: bool) -> Outputs:
        """One update. It returns `loss` and, if `traced`, the quantizers as its forward pass used them."""

    def file_size(self) -> int | None:
        """The bytes of the saved model, converted first if it is quantized. None if the adapter omits the ratio."""


def train_and_evaluate(network: Traceable, x: Array) -> list[Outputs]:
    return [network.trace(batch, training=index < len(x) - 1) for index, batch in enumerate(x)]


def parity(call: Call, model: list[Layer], x: Array, build: Callable[[str], Convertible], converted: bool) -> Outputs:
    """`build` makes the model for the stage `float`, `off` or `on`."""
    outputs: Outputs = {}
    for stage in ("float", "off"):
        outputs |= staged(stage, train_and_evaluate(build(stage), x))
        close_stage(call, stage)
    network = build("on")
    outputs |= staged("on", [with_quantized_flags(model, trace) for trace in train_and_evaluate(network, x)])
    close_stage(call, "on")
    if converted:
        outputs |= staged("int8", [network.trace_converted(x[-1])])
        close_stage(call, "int8")
    return outputs


def converts_on_cpu(call: Call, model: list[Layer], reason: str) -> bool:
    """Whether to run a stage `int8` that only the CPU can. On a GPU it is left out, and the stages before it run."""
    if call.device != "cpu":
        for layer in model:
            for tensor in ("y", "w", "integer") if layer.has_weights else ("y",):
                call.omit(f"int8/{layer.name}.{tensor}", reason)
    return call.device == "cpu"


def first_scale(values: Array, qmax: int, channel_axes: int = 0) -> Array:
    """Where the LSQ paper starts a scale: at 2 mean|x| / sqrt(qmax), for each channel along the leading axes."""
    sizes = np.abs(values).mean(tuple(range(channel_axes, values.ndim)), keepdims=bool(channel_axes))
    return np.asarray(2 * sizes / np.sqrt(qmax), np.float32)


@dataclass(frozen=True)
class Course:
    """The arguments of `qat_training`, without its goals."""

    x: Array
    labels: Array
    test_x: Array
    test_labels: Array
    weights: Array
    layers: list[dict[str, Any]]
    loss: str
    epochs: int
    batch: int
    learning_rate: float
    sgd_momentum: float
    method: str
    bits: int
    momentum: float | None

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> Course:
        return cls(*(arguments[item.name] for item in fields(cls)))

    @property
    def model(self) -> list[Layer]:
        return describe_model(self.layers, self.weights)

    @property
    def wishes(self) -> Wishes:
        return Wishes(self.bits, momentum=self.momentum)

    def batches(self) -> Iterator[tuple[Array, Array]]:
        """Those of one epoch."""
        for start in range(0, len(self.x) - self.batch + 1, self.batch):
            yield self.x[start : start + self.batch], self.labels[start : start + self.batch]


def training(model: list[Layer], build: Callable[[bool], Trainable], course: Course) -> Outputs:
    """`build` makes the quantized model or, for a regressor, also the float one."""
    test_x, test_labels, loss = course.test_x, course.test_labels, course.loss

    def fit(network: Trainable) -> list[Outputs]:
        pairs = enumerate(pair for _ in range(course.epochs) for pair in course.batches())
        return [network.update(*pair, traced=index < FIRST_UPDATES) for index, pair in pairs]

    quantized = build(True)
    outputs = trained(model, quantized, fit(quantized), quantized.folded, test_x, test_labels, loss)
    if loss == "mse":
        plain = build(False)
        fit(plain)
        outputs["float_error"] = squared_error(model, plain.trace(test_x, training=False), test_labels)
        if size := quantized.file_size():
            outputs["size_ratio"] = np.divide(size, plain.file_size() or np.nan)
    return outputs


def trained(
    model: list[Layer], network: Traceable, updates: list[Outputs], folded: bool, x: Array, labels: Array, loss: str
) -> Outputs:
    """The record of the updates, and the figures of the model on held-out samples."""
    first = [state_of(model, update, folded) for update in updates[:FIRST_UPDATES]]
    outputs = staged("first", [{name: v for name, v in state.items() if ".running_" not in name} for state in first])
    last = network.trace(x, training=False)
    scales = [values for name, values in last.items() if name.endswith("_scale")]
    outputs["loss"] = np.array([update["loss"] for update in updates], np.float32).ravel()
    outputs["steps_positive"] = np.array(int(all((values > 0).all() for values in scales)))
    for layer in (layer for layer in model if layer.has_weights):
        outputs[f"{layer.name}.zeroed"] = np.mean(last.get(f"{layer.name}.w", np.array(np.nan)) == 0)
    if loss == "mse":
        return outputs | {"error": squared_error(model, last, labels)}
    return outputs | {"accuracy": np.mean(last[f"{model[-1].name}.y"].argmax(1) == labels)}


def squared_error(model: list[Layer], trace: Outputs, labels: Array) -> Array:
    return np.asarray(np.mean((trace[f"{model[-1].name}.y"].astype(np.float64) - labels) ** 2))
