"""Training a composed quantizer with TensorFlow's own variables, optimizer and checkpoints."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.frameworks.tensorflow import get, on_device


class ComposedLearner:
    """`forward` takes x, then the parameters by the names that they have in `start` and in the outputs."""

    def __init__(
        self, call: Call, forward: Callable[..., tf.Tensor], start: dict[str, Any], learning_rate: float
    ) -> None:
        self._call, self._forward = call, forward
        self._optimizer = tf.compat.v1.train.GradientDescentOptimizer(learning_rate)
        self._variables = self._create(start)

    def _create(self, values: dict[str, Any]) -> dict[str, tf.Variable]:
        with on_device(self._call):
            return {name: tf.Variable(value, dtype=tf.float32) for name, value in values.items()}

    def run(self, x: Array, grad: Array | None) -> Outputs:
        with on_device(self._call):
            source = tf.convert_to_tensor(x)
            with tf.GradientTape() as tape:
                tape.watch(source)
                used = {name: tf.identity(variable) for name, variable in self._variables.items()}
                y = self._forward(source, **used)
            tensors = {"y": y, **used}
            if grad is not None:
                tensors["dx"], gradients = tape.gradient(y, (source, self._variables), tf.convert_to_tensor(grad))
                tensors |= {f"d{name}": gradient for name, gradient in gradients.items()}
                self._optimizer.apply_gradients([(gradients[name], self._variables[name]) for name in gradients])
        return {name: get(self._call, tensor) for name, tensor in tensors.items()}

    def reload(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = tf.train.Checkpoint(**self._variables).write(f"{folder}/quantizer")
            self._variables = self._create({name: tf.ones_like(value) for name, value in self._variables.items()})
            tf.train.Checkpoint(**self._variables).read(path).assert_consumed()
