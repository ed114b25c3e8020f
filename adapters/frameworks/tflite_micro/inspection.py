"""Inspecting a user's model as LiteRT's adapter does. The float model runs on LiteRT."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ai_edge_litert import schema_py_generated as schema
from tflite_micro import runtime

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.frameworks.litert.inspection import excerpt, perturb, read, trace_float
from qconform.adapters.frameworks.litert.inspection.file import ModelFile
from qconform.adapters.frameworks.litert.inspection.tracing import Tracer, opened
from qconform.adapters.frameworks.tflite_micro.interpreter import arena_size
from qconform.adapters.inspection.records import Trace
from qconform.adapters.inspection.wire import served

__all__ = ["excerpt", "perturb", "read", "runner", "trace", "trace_float"]


@served
def trace(call: Call, path: str, feeds: Outputs) -> Trace:
    return Tracer(opened(path), call.variant, _interpret).trace(path, feeds)


@served
def runner(call: Call, settings: dict[str, Any]) -> str:
    return """from tflite_micro import runtime


def run(path, inputs):
    interpreter = runtime.Interpreter.from_file(path, arena_size=1 << 28)
    for position, values in enumerate(inputs):
        interpreter.set_input(values, position)
    interpreter.invoke()
    return interpreter.get_output(0)
"""


def _interpret(content: bytes, file: ModelFile, inputs: Sequence[Array]) -> tuple[list[Array], set[int]]:
    parts = map(file.part, file.subgraphs)
    shapes = [part.shape(at) for part in parts for at in range(len(part.graph.tensors)) if at not in part.constants]
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=len(content) + 2 * arena_size(shapes))
    for position, values in enumerate(inputs):
        interpreter.set_input(values.copy(order="C"), position)
    interpreter.invoke()
    count = schema.Model.GetRootAs(content).Subgraphs(0).OutputsLength()
    return [interpreter.get_output(position) for position in range(count)], set()
