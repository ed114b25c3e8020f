from __future__ import annotations

from dataclasses import replace
from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.models import model_and_wishes
from qconform.adapters.drivers.workflows import converts_on_cpu, parity
from qconform.adapters.frameworks.tensorflow import on_device
from qconform.adapters.frameworks.tensorflow.models import layers as keras_layers
from qconform.adapters.frameworks.tensorflow.models.converted import written
from qconform.adapters.frameworks.tensorflow.models.workflow import CPU_ONLY, Workflow, tuning_for


class _Convertible(Workflow):
    def trace_converted(self, x: Array) -> Outputs:
        self.call.ran_on("cpu")  # the interpreter is given no delegate for another device
        with written(self.model, self.converted()) as file:
            return file.trace(keras_layers.channels_last(x))


def qat_parity(call: Call, x: Array, converted: bool, channels_last: bool | None, **arguments: Any) -> Outputs:
    supported_if(channels_last is not False, "its models are NHWC")
    model, wishes = model_and_wishes(**arguments)
    tuning = tuning_for(model, wishes)
    call.using("tfmot.quantization.keras, tf.lite.TFLiteConverter, LiteRT")
    converted = converted and converts_on_cpu(call, model, CPU_ONLY)
    stages = {"float": None, "off": replace(tuning, off=True), "on": tuning}
    with on_device(call):
        return parity(call, model, x, lambda stage: _Convertible(call, model, x.shape[2:], stages[stage]), converted)
