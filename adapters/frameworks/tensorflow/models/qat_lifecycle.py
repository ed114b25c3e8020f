from __future__ import annotations

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import tf_keras

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.models import INPUT
from qconform.adapters.drivers.lifecycle import LEARNING_RATE, SWITCH, Fit, State, lifecycle
from qconform.adapters.frameworks.tensorflow import get, on_device, with_host_ops
from qconform.adapters.frameworks.tensorflow.models.converted import written
from qconform.adapters.frameworks.tensorflow.models.layers import channels_last
from qconform.adapters.frameworks.tensorflow.models.schemes import Tuning
from qconform.adapters.frameworks.tensorflow.models.workflow import CPU_ONLY, Workflow


class _Fitting:
    """Keras has one way to hold a layer's state still: `trainable = False`, and compiling again."""

    def __init__(self, build: Callable[[float], Workflow], factor: float) -> None:
        self._build, self._workflow, self._watching = build, build(factor), False
        self._network = self._workflow.network
        cores = (getattr(part, "layer", part) for part in self._network.layers)
        self._norms = [core for core in cores if isinstance(core, tf_keras.layers.BatchNormalization)]
        self._weights = list(self._network.trainable_weights)
        self._compile()

    def _compile(self) -> None:
        self._network.compile(tf_keras.optimizers.SGD(LEARNING_RATE, jit_compile=False), "mse")

    def run(self, stage: str, x: Array) -> Array | None:
        if stage == "predict":
            return self._workflow.predict(x)
        zeros = np.zeros((len(x), *self._network.output_shape[1:]), np.float32)
        method = self._network.fit if stage == "train" else self._network.evaluate
        method(channels_last(x), zeros, batch_size=len(x), verbose=0)
        return None

    def state(self) -> State:
        ranges = [(place, end) for place, _, ends in self._workflow.quantizers() for end in ends.values()]
        groups = {
            "observers": [end for _, end in ranges],
            "statistics": [part for norm in self._norms for part in (norm.moving_mean, norm.moving_variance)],
            "weights": self._weights,
        }
        if self._watching:
            groups["disabled_observer"] = [end for place, end in ranges if place == f"{INPUT}.y"]
        state = {name: [get(self._workflow.call, variable) for variable in group] for name, group in groups.items()}
        return state | {SWITCH: [np.array(self._workflow.parts[INPUT][-1].trainable)]} if self._watching else state

    def disable_one(self) -> None:
        self._workflow.parts[INPUT][-1].trainable, self._watching = False, True
        self._compile()

    def freeze(self) -> None:
        for norm in self._norms:
            norm.trainable = False
        self._compile()

    def reloaded(self) -> _Fitting:
        restored = _Fitting(self._build, factor=0.5)
        # Or the optimizer's part of the checkpoint is read later, when that is gone.
        restored._network.optimizer.build(restored._weights)
        with tempfile.TemporaryDirectory() as folder:
            self._network.save_weights(f"{folder}/checkpoint")
            restored._network.load_weights(f"{folder}/checkpoint").expect_partial()
        restored._watching = self._watching
        return restored

    def quantized_layers(self) -> int:
        return sum(place.endswith(".w") for place, _, _ in self._workflow.quantizers())

    def integer_layers(self) -> int | None:
        if self._workflow.call.device != "cpu":
            self._workflow.call.omit("integer_layers", CPU_ONLY)
            return None
        with written(self._workflow.model, self._workflow.converted()) as file:
            return sum(map(int, file.integer_flags().values()))


def qat_lifecycle(call: Call, x: Array, **arguments: Any) -> Outputs:
    fit = Fit(**arguments)
    fit.require_no_trainer()
    supported_if(fit.mistake != "observer", "a quantizer is given as an object, not by name")
    supported_if(fit.mistake != "fuse", "it finds the layers to fuse by itself")
    supported_if(fit.observer != "histogram", "tfmot has no histogram observer")
    supported_if(
        fit.observe_in is None or set(fit.observe_in) == {"train"}, "its observers move in training, and only then"
    )
    if fit.script:
        call.omit("script_changes_outputs", "TorchScript is torch's; see export for TensorFlow's saved graphs")
    call.using("tfmot.quantization.keras, Model.fit, evaluate and predict")

    def build(factor: float) -> Workflow:
        model = fit.model(factor)
        return Workflow(call, model, x.shape[2:], Tuning(observer=fit.observer), fit.fuse)

    with on_device(call), with_host_ops():
        return lifecycle(_Fitting(build, factor=1.0), x, fit)[1]
