from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
import tf_keras

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.models import model_and_wishes, staged, state_of
from qconform.adapters.drivers.subworker import load_afresh
from qconform.adapters.drivers.workflows import train_and_evaluate
from qconform.adapters.frameworks.tensorflow import get, on_device, with_host_ops
from qconform.adapters.frameworks.tensorflow.models.layers import channels_first, channels_last
from qconform.adapters.frameworks.tensorflow.models.schemes import scope
from qconform.adapters.frameworks.tensorflow.models.workflow import CPU_ONLY, Workflow, predict, tuning_for

_APIS = {
    "saved-model": "Model.save, tf.saved_model.load",
    "keras": "Model.save, load_model",
    "tflite": "tf.lite.TFLiteConverter, LiteRT",
}


def export(call: Call, x: Array, route: str, converted: bool, **arguments: Any) -> Outputs:
    """Conversion is no call of its own here, but the route `tflite`."""
    supported_if(route in _APIS, f"it does not export to {route}")
    supported_if(route != "tflite" or call.device == "cpu", CPU_ONLY)
    (model, wishes), batch = model_and_wishes(**arguments), channels_last(x[-1])
    tuning = tuning_for(model, wishes)
    call.using(f"tfmot.quantization.keras, {_APIS[route]}")
    with on_device(call):
        workflow = Workflow(call, model, x.shape[2:], tuning)
        state = state_of(model, train_and_evaluate(workflow, x)[-1], workflow.folded)
        outputs = staged("before", [state]) | {"before/y": workflow.predict(x[-1])}
    if route == "tflite":
        from qconform.adapters.frameworks.tensorflow.models.converted import written

        with written(model, workflow.converted()) as file:
            outputs |= staged("exported", [file.grids() | file.integer_flags()])
            loaded = load_afresh(call, "litert.export", "ai_edge_litert", batch, path=file.path)
    else:
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "model.keras" if route == "keras" else "model"))
            with with_host_ops():
                workflow.network.save(path)
            loaded = load_afresh(call, "tensorflow.models.export", "tensorflow", batch, path=path)
    return outputs | {"y": channels_first(loaded["y"])}


def load(call: Call, x: Array, path: str) -> Outputs:
    """In a process of its own."""
    with on_device(call), with_host_ops():
        if path.endswith(".keras"):
            with scope():
                return {"y": predict(call, tf_keras.models.load_model(path), x)}
        [y] = tf.saved_model.load(path).signatures["serving_default"](tf.constant(x)).values()
        return {"y": get(call, y)}
