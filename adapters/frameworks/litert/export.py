"""Running what TensorFlow converted, as a user would: with the interpreter's default delegate."""

from __future__ import annotations

from ai_edge_litert.interpreter import Interpreter

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.frameworks.litert import THREADS


def outputs_of(x: Array, **source: str | bytes) -> dict[int, Array]:
    """Every output of a model with one input, by the index of its tensor."""
    interpreter = Interpreter(**source, num_threads=THREADS)
    [port] = interpreter.get_input_details()
    interpreter.resize_tensor_input(port["index"], x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(port["index"], x)
    interpreter.invoke()
    return {item["index"]: interpreter.get_tensor(item["index"]) for item in interpreter.get_output_details()}


def load(call: Call, x: Array, path: str) -> Outputs:
    """In a process of its own."""
    [y] = outputs_of(x, model_path=path).values()
    call.ran_on("cpu")  # the interpreter is given no delegate for another device
    return {"y": y}
