"""Inspecting a user's model. The interpreter's own switch for keeping tensors turns XNNPACK off, so it is not used."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.frameworks.litert import THREADS
from qconform.adapters.frameworks.litert.inspection.copies import alone
from qconform.adapters.frameworks.litert.inspection.file import ModelFile
from qconform.adapters.frameworks.litert.inspection.layers import float_nodes, is_quantized
from qconform.adapters.frameworks.litert.inspection.operands import OPERANDS
from qconform.adapters.frameworks.litert.inspection.tracing import Tracer, entries, opened, serialized
from qconform.adapters.frameworks.litert.interpreter import RESOLVERS
from qconform.adapters.inspection.records import Bias, Excerpt, Outline, Port, Trace
from qconform.adapters.inspection.wire import served


@served
def read(call: Call, path: str) -> Outline:
    file = opened(path)
    parts = list(map(file.part, file.subgraphs))
    quantized = any(is_quantized(part, operator) for part in parts for operator in part.operators)
    ports = [_port(parts[entry], index) for entry in file.entries for index in parts[entry].inputs]
    return Outline(ports, [bias for part in parts for bias in _biases(part)], quantized)


@served
def trace(call: Call, path: str, feeds: Outputs) -> Trace:
    return Tracer(opened(path), call.variant, partial(interpret, call.variant)).trace(path, feeds)


@served
def trace_float(call: Call, path: str, feeds: Outputs, replaced: Outputs) -> Trace:
    file, trace = opened(path), Trace([], [])
    for part in entries(file, feeds):
        given, outputs = _own(part, replaced), tuple(dict.fromkeys([*part.outputs, *part.computed]))
        content = serialized(file, part.index, outputs, tuple(given))
        values = interpret("builtin", content, part, [*part.values.values(), *given.values()])[0]
        part.values |= dict(zip(outputs, values, strict=True))
        trace.inputs += map(part.key, part.inputs)
        trace.nodes += float_nodes(part)
        trace.outputs |= {part.port_name(index): part.tensor(index) for index in part.outputs}
    return trace


@served
def perturb(call: Call, path: str, feeds: Outputs, errors: Outputs, left_out: list[list[str]]) -> list[list[Array]]:
    file, found = opened(path), [list[Array]() for _ in left_out]
    for part in entries(file, feeds):
        added = _own(part, errors)
        content = serialized(file, part.index, tuple(dict.fromkeys(part.outputs)), (), tuple(added))
        for outputs, names in zip(found, left_out, strict=True):
            offsets = (values * (part.key(index) not in names) for index, values in added.items())
            outputs += interpret("builtin", content, part, [*part.values.values(), *offsets])[0]
    return found


@served
def excerpt(call: Call, path: str, feeds: Outputs, tensor: str) -> Excerpt:
    file = opened(path)
    for part in entries(file, feeds):
        for operator in (each for each in part.operators if tensor in map(part.key, each.outputs)):
            Tracer(file, call.variant, partial(interpret, call.variant)).nodes(part)
            return Excerpt(np.frombuffer(alone(part, operator), np.uint8), list(map(part.value, part.fed(operator))))
    raise LookupError(f"no operator writes {tensor}")


@served
def runner(call: Call, settings: dict[str, Any]) -> str:
    return f"""from ai_edge_litert.interpreter import Interpreter, OpResolverType


def run(path, inputs):
    interpreter = Interpreter(path, experimental_op_resolver_type={RESOLVERS[call.variant]}, num_threads=1)
    interpreter.allocate_tensors()
    for port, values in zip(interpreter.get_input_details(), inputs):
        interpreter.set_tensor(port["index"], values)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
"""


def _own(part: ModelFile, values: Outputs) -> dict[int, Array]:
    return {index: values[part.key(index)] for index in range(len(part.graph.tensors)) if part.key(index) in values}


def _port(file: ModelFile, index: int) -> Port:
    tensor, (scale, zero_point) = file.graph.tensors[index], file.grid(index)
    sizes = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
    shape: list[int | str] = [int(size) if size >= 0 else "any" for size in ([] if sizes is None else sizes)]
    port = Port(file.port_name(index), file.dtype(index), shape, signature=file.label)
    if scale.size == 1 and "int" in file.dtype(index) and scale.item():
        port.scale, port.zero_point = scale.item(), zero_point.item()
    return port


def _biases(file: ModelFile) -> Iterator[Bias]:
    for operator in file.operators:
        if operator.kernel in OPERANDS:
            x, w, bias = map(operator.input, OPERANDS[operator.kernel])
            if bias in file.constants and file.dtype(bias) == "int32" and file.grid(x)[0].size:
                scale = file.grid(bias)[0]
                values = file.value(bias)
                yield Bias(operator.name, values, scale if scale.size else None, file.grid(x)[0], file.grid(w)[0])


def interpret(variant: str, content: bytes, file: ModelFile, inputs: Sequence[Array]) -> tuple[list[Array], set[int]]:
    interpreter = Interpreter(
        model_content=content, experimental_op_resolver_type=RESOLVERS[variant], num_threads=THREADS
    )
    feeds = list(zip(interpreter.get_input_details(), inputs, strict=True))
    for port, values in feeds:
        if not np.array_equal(values.shape, port["shape"]):
            interpreter.resize_tensor_input(port["index"], values.shape)
    interpreter.allocate_tensors()
    for port, values in feeds:
        interpreter.set_tensor(port["index"], values)
    interpreter.invoke()
    outputs = [  # it refuses to read an empty tensor, as the first pass of a converted RNN has one
        interpreter.get_tensor(port["index"]) if port["shape"].all() else np.empty(port["shape"], port["dtype"])
        for port in interpreter.get_output_details()
    ]
    return outputs, _delegated(file, interpreter)


def _delegated(file: ModelFile, interpreter: Interpreter) -> set[int]:
    """Walk back from each delegate's outputs to its inputs."""
    producers = {index: operator for operator in file.operators for index in operator.outputs}
    taken: set[int] = set()
    for node in interpreter._get_ops_details():
        waiting, boundary = list(node["outputs"]) * (node["op_name"] == "DELEGATE"), set(node["inputs"])
        while waiting:
            index = int(waiting.pop())
            if index in producers and index not in boundary and index not in taken:
                taken.update(producers[index].outputs)
                waiting += producers[index].inputs
    return taken
