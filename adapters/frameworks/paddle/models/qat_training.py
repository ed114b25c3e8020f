from __future__ import annotations

from typing import Any

import numpy as np
import paddle
from paddle.nn import functional

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.models import Layer, describe_model
from qconform.adapters.drivers.lifecycle import differ
from qconform.adapters.drivers.workflows import Course, training
from qconform.adapters.frameworks.paddle import get, put, reloaded
from qconform.adapters.frameworks.paddle.models.imperative import API, LEARNED, Imperative, options_for


class _Trainer(Imperative):
    folded = False

    def __init__(
        self, call: Call, model: list[Layer], options: dict[str, Any] | None, loss: str, rate: float, momentum: float
    ) -> None:
        super().__init__(call, model, options)
        self._loss, self._optimizer = loss, paddle.optimizer.Momentum(rate, momentum, self.network.parameters())
        self._sample: tuple[int, ...]

    def update(self, x: Array, labels: Array, traced: bool) -> Outputs:
        self.network.train()
        self._sample = x.shape[1:]
        with self.reading(traced) as trace:
            y, due = self.network(put(self.call, x)), put(self.call, labels)
        loss = functional.mse_loss(y, due) if self._loss == "mse" else functional.cross_entropy(y, due.astype("int64"))
        loss.backward()
        self._optimizer.step()
        self._optimizer.clear_grad()
        return trace | {"loss": get(self.call, loss)}

    def file_size(self) -> int:
        """That of the parameters, without the program: the two models' programs are in different formats."""
        with self.saved(self._sample) as path:
            return path.with_suffix(".pdiparams").stat().st_size


def qat_training(call: Call, **arguments: Any) -> Outputs:
    course = Course.of(arguments)
    model, options = course.model, options_for(course.wishes)
    options |= LEARNED if course.method == "lsq" else {}
    call.using(f"{API}, {' and '.join(LEARNED.values())}" if course.method == "lsq" else API)
    quantized = _Trainer(call, model, options, course.loss, course.learning_rate, course.sgd_momentum)

    def build(wanted: bool) -> _Trainer:
        return (
            quantized if wanted else _Trainer(call, model, None, course.loss, course.learning_rate, course.sgd_momentum)
        )

    outputs = training(model, build, course)
    if course.loss == "mse":  # saving has made it static
        return outputs
    restored = Imperative(call, describe_model(course.layers, course.weights * np.float32(0.5)), options)
    reloaded(quantized.network, restored.network)
    both = (
        each.trace(course.test_x[: course.batch], training=False)[f"{model[-1].name}.y"]
        for each in (quantized, restored)
    )
    return outputs | {"reload_changes_outputs": differ(*both)}
