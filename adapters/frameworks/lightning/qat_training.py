from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import pytorch_lightning as lightning
import torch
from torch.ao import quantization

from qconform.adapters.api import Array, Call, Outputs, implemented_if
from qconform.adapters.arguments.models import Layer
from qconform.adapters.drivers.workflows import FIRST_UPDATES, Course, squared_error, trained
from qconform.adapters.frameworks.lightning.module import API, Module, callback, loader, trainer
from qconform.adapters.frameworks.torch import get, put
from qconform.adapters.frameworks.torch.models.eager import Probe, qconfig_for, saved_size
from qconform.adapters.frameworks.torch.models.qat_training import loss_of


class _Recorder(lightning.Callback):  # type: ignore[misc]
    def __init__(self, call: Call, model: list[Layer]) -> None:
        self._call, self._model, self._reading = call, model, ExitStack()
        self.updates: list[Outputs] = []
        self.module: Module

    def _probe(self) -> Probe:
        return Probe(self._call, self._model, self.module.network, getattr(self.module, "quant", None))

    def on_train_batch_start(self, trainer: Any, module: Module, *arguments: Any) -> None:
        self.module = module
        self.updates.append(self._reading.enter_context(self._probe().reading(len(self.updates) < FIRST_UPDATES)))

    def on_train_batch_end(self, trainer: Any, module: Module, outputs: dict[str, Any], *arguments: Any) -> None:
        self._reading.close()
        self.updates[-1]["loss"] = get(self._call, outputs["loss"])

    def trace(self, x: Array, training: bool) -> Outputs:
        self.module.train(training).apply(quantization.disable_observer)
        self.module.calls_stubs = hasattr(self.module, "quant")
        with self._probe().reading() as trace, torch.no_grad():
            self.module.predict_step((put(self._call, x),), 0)
        return trace


def qat_training(call: Call, **arguments: Any) -> Outputs:
    course = Course.of(arguments)
    implemented_if(course.method == "ema", "give the callback a qconfig that learns its scales")
    model, wishes = course.model, course.wishes
    call.using(API + ", a given qconfig" * (not wishes.default))
    data = loader([(put(call, inputs), put(call, wanted)) for inputs, wanted in course.batches()])

    def fit(*callbacks: Any) -> _Recorder:
        recorder, module = (
            _Recorder(call, model),
            Module(model, partial(loss_of, course.loss), course.learning_rate, course.sgd_momentum),
        )
        trainer([*callbacks, recorder], course.epochs, limit_val_batches=0).fit(module, data)
        return recorder

    settings = {} if wishes.default else {"qconfig": qconfig_for(call, wishes)}
    quantized = fit(callback(model, quantize_on_fit_end=False, **settings))
    outputs = trained(model, quantized, quantized.updates, True, course.test_x, course.test_labels, course.loss)
    if course.loss == "mse":
        plain = fit()
        outputs["float_error"] = squared_error(model, plain.trace(course.test_x, training=False), course.test_labels)
        size = saved_size(quantization.convert(quantized.module.detached()))
        outputs["size_ratio"] = np.array(size / saved_size(plain.module))
    return outputs
