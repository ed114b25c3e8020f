"""Running a user's model with every tensor exposed.

The interpreter's own switch for keeping tensors turns XNNPACK off. So they are made outputs of the model, which the
delegate then writes out, and it must take over the same operators as it does in the untouched model.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.frameworks.litert import THREADS
from qconform.adapters.frameworks.litert.inspection.file import ModelFile
from qconform.adapters.frameworks.litert.inspection.layers import (
    OPERANDS,
    float_nodes,
    hidden_nodes,
    is_quantized,
    quantized_nodes,
)
from qconform.adapters.frameworks.litert.interpreter import RESOLVERS
from qconform.adapters.inspection.records import Bias, Outline, Port, Trace, disturbance, has_nan
from qconform.adapters.inspection.wire import served


@served
def read(call: Call, path: str) -> Outline:
    file = ModelFile(path)
    parts = [file, *file.others()]
    quantized = any(is_quantized(part, operator) for part in parts for operator in part.operators)
    biases = [bias for part in parts for bias in _biases(part)]
    return Outline([_port(file, index) for index in file.inputs], biases, quantized)


@served
def trace(call: Call, path: str, feeds: Outputs) -> Trace:
    file = ModelFile(path)
    given = dict(zip(file.inputs, feeds.values(), strict=True))
    untouched, delegated = _run(file, call.variant, given, file.outputs, model_path=path)
    exposed = file.expose()
    values, still_delegated = _run(file, call.variant, given, exposed, model_content=file.serialize())
    file.values |= given | values
    changed = disturbance(list(untouched.values()), [values[index] for index in untouched])
    if delegated != still_delegated:
        changed = "XNNPACK takes over other operators than in the untouched model"
    nodes = quantized_nodes(file, call.variant, delegated)
    nodes += [node for other in file.others() for node in hidden_nodes(other)]
    return Trace(list(map(str, given)), nodes, changed, has_nan(untouched.values()))


@served
def trace_float(call: Call, path: str, feeds: Outputs, replaced: Outputs) -> Trace:
    file, cut = ModelFile(path), ModelFile(path)
    given = dict(zip(file.inputs, feeds.values(), strict=True))
    exposed, stand_ins = cut.expose(), {int(name): len(cut.graph.tensors) + at for at, name in enumerate(replaced)}
    cut.graph.tensors += [copy.copy(cut.graph.tensors[index]) for index in stand_ins]
    cut.graph.inputs = [*cut.inputs, *stand_ins.values()]
    for operator in cut.graph.operators:
        operator.inputs = [stand_ins.get(index, index) for index in operator.inputs]
    fed = given | dict(zip(stand_ins.values(), replaced.values(), strict=True))
    file.values |= _run(cut, "builtin", fed, exposed, model_content=cut.serialize())[0]
    return Trace(list(map(str, given)), float_nodes(file))


def _port(file: ModelFile, index: int) -> Port:
    tensor, (scale, zero_point) = file.graph.tensors[index], file.grid(index)
    sizes = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
    shape: list[int | str] = [int(size) if size >= 0 else "any" for size in ([] if sizes is None else sizes)]
    port = Port(file.input_name(index), file.dtype(index), shape)
    if scale.size == 1:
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


def _run(
    file: ModelFile, variant: str, feeds: dict[int, Array], wanted: list[int], **source: Any
) -> tuple[dict[int, Array], set[int]]:
    """The wanted tensors, and the tensors whose operators a delegate took over."""
    interpreter = Interpreter(**source, experimental_op_resolver_type=RESOLVERS[variant], num_threads=THREADS)
    for index, values in feeds.items():
        if not np.array_equal(values.shape, file.graph.tensors[index].shape):
            interpreter.resize_tensor_input(index, values.shape)
    interpreter.allocate_tensors()
    for index, values in feeds.items():
        interpreter.set_tensor(index, values)
    interpreter.invoke()
    values_of = {index: interpreter.get_tensor(index) for index in wanted if file.is_plain(index)}
    return values_of, _delegated(file, interpreter)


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
