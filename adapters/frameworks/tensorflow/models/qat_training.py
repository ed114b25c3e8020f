from __future__ import annotations

from typing import Any

import numpy as np
import tf_keras

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.drivers.workflows import Course, training
from qconform.adapters.frameworks.tensorflow import on_device, with_host_ops
from qconform.adapters.frameworks.tensorflow.models.layers import channels_last
from qconform.adapters.frameworks.tensorflow.models.schemes import Tuning
from qconform.adapters.frameworks.tensorflow.models.workflow import CPU_ONLY, Workflow
from qconform.adapters.frameworks.tensorflow.quantizers.lsq import use_composed


class _Trainer(Workflow):
    def update(self, x: Array, labels: Array, traced: bool) -> Outputs:
        with with_host_ops():
            loss = self.network.train_on_batch(channels_last(x), labels)
        return {"loss": np.array(loss), **(self.grids() if traced else {})}

    def file_size(self) -> int | None:
        return None if "size_ratio" in self.call.omitted else len(self.converted())


def qat_training(call: Call, **arguments: Any) -> Outputs:
    course = Course.of(arguments)
    if course.method == "lsq":
        use_composed(call, "LSQ")
        if course.loss == "mse":
            call.omit("size_ratio", "the converter makes integers of fake-quant ops only")
    else:
        supported_if(call.variant != "composed", "tfmot has its own moving average; see tensorflow/eager")
        call.using("tfmot.quantization.keras, Model.train_on_batch")
    if course.loss == "mse" and call.device != "cpu":
        call.omit("size_ratio", CPU_ONLY)
    model, tuning = course.model, Tuning(course.bits, momentum=course.momentum, learned=course.method == "lsq")

    def build(quantized: bool) -> _Trainer:
        trainer = _Trainer(call, model, course.x.shape[1:], tuning if quantized else None)
        objective = "mse" if course.loss == "mse" else tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        trainer.network.compile(
            tf_keras.optimizers.SGD(course.learning_rate, course.sgd_momentum, jit_compile=False), objective
        )
        return trainer

    with on_device(call):
        return training(model, build, course)
