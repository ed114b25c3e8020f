"""Changed copies of a user's .tflite file: with other inputs and outputs, or of one operator alone."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

from qconform.adapters.api import Array, supported_if
from qconform.adapters.frameworks.litert.inspection.file import ABSENT, ModelFile, Operator, indices_of
from qconform.adapters.frameworks.litert.model import Buffer


def serialize(file: ModelFile, outputs: Sequence[int], given: Sequence[int] = (), added: Sequence[int] = ()) -> bytes:
    """A model that runs the file's subgraph, with one more input for each tensor that is `given` or `added` to.

    The readers of such a tensor get that input instead, or the sum.
    """
    model, graph = copy.copy(file.model), copy.copy(file.graph)
    count, changed = len(graph.tensors), [*given, *added]
    graph.tensors = [*graph.tensors, *(graph.tensors[index] for index in (*changed, *added))]
    graph.inputs = [*file.inputs, *range(count, count + len(changed))]
    sums = {index: count + len(changed) + at for at, index in enumerate(added)}
    stand_ins = {index: count + at for at, index in enumerate(given)} | sums
    add = schema.OperatorCodeT(schema.BuiltinOperator.ADD, builtinCode=schema.BuiltinOperator.ADD, version=1)
    model.operatorCodes = [*model.operatorCodes, *[add] * bool(added)]

    def adding(indices: Sequence[int]) -> Iterator[Any]:
        for index in (index for index in indices if index in sums):
            yield schema.OperatorT(len(model.operatorCodes) - 1, [index, sums[index] - len(added)], [sums[index]])

    graph.operators, graph.outputs = list(adding(file.inputs)), [sums.get(index, index) for index in outputs]
    for operator in map(copy.copy, file.graph.operators or []):
        operator.inputs = [stand_ins.get(index, index) for index in indices_of(operator.inputs)]
        graph.operators += [operator, *adding(indices_of(operator.outputs))]
    model.subgraphs, model.signatureDefs = [graph, *model.subgraphs[1:]], None
    return _packed(model, file.buffers)


def alone(file: ModelFile, operator: Operator) -> bytes:
    """A model of one operator, with the weights that it reads."""
    model, graph = copy.copy(file.model), copy.copy(file.graph)
    sources = {*operator.inputs, *operator.outputs}
    stored = [x for x in graph.operators if sources & set(indices_of(x.outputs)) & {*operator.outputs, *file.constants}]
    stored = [copy.copy(x) for x in stored]
    sides = ("inputs", "outputs", "intermediates")
    used = dict.fromkeys(at for x in stored for side in sides for at in indices_of(getattr(x, side)) if at != ABSENT)
    supported_if(not any(map(file.blocks, used)), "its weights have a scale a block")
    places = {index: at for at, index in enumerate(used)} | {ABSENT: ABSENT}
    graph.tensors, graph.operators = [copy.copy(graph.tensors[index]) for index in used], stored
    buffers = [None, *(file.buffers[tensor.buffer] for tensor in graph.tensors)]
    for index, tensor in zip(used, graph.tensors, strict=True):
        tensor.buffer, tensor.shape = places[index] + 1, list(file.shape(index))
    model.operatorCodes = [model.operatorCodes[x.opcodeIndex] for x in stored]
    for at, x in enumerate(stored):
        x.opcodeIndex = at
        x.inputs, x.outputs, x.intermediates = ([places[at] for at in indices_of(getattr(x, side))] for side in sides)
    graph.inputs, graph.outputs = ([places[at] for at in side] for side in (file.fed(operator), operator.outputs))
    model.subgraphs, model.signatureDefs, model.metadata, model.metadataBuffer = [graph], None, None, None
    return _packed(model, buffers)


def _packed(model: Any, buffers: Sequence[Array | None]) -> bytes:
    model.buffers = [Buffer(contents) for contents in buffers]
    builder = flatbuffers.Builder(sum(len(contents) for contents in buffers if contents is not None) + 2**20)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
