"""A copy of a quantized model in which one layer has its float weights again, and its output is not rounded."""

from collections.abc import Iterator, Mapping

import onnx
from onnx import helper

from qconform.adapters.inspection.records import Node
from qconform.inspection.onnx_files.graph import Graph, needed_for
from qconform.inspection.onnx_files.layers import DQ, ON_ONE_GRID, Layer, Layers, Q
from qconform.inspection.runtime import RunFailed
from qconform.inspection.standard.ops import Op

#: Their other inputs are codes too.
_WITH_CODES = ("Pad", "Clip", "Relu")


def _copied(node: onnx.NodeProto, names: Mapping[str, str]) -> onnx.NodeProto:
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.input[:], copy.output[:] = ([names.get(name, name) for name in side] for side in (node.input, node.output))
    copy.ClearField("name")
    return copy


def _standalone(op: Op, graph: Graph) -> onnx.NodeProto:
    """A part of an integer kernel as a node. Before opset 13, a quantizer has no axis."""
    node, scale = _copied(op.proto, {}), graph.value(op.input(1))
    if op.type in (Q, DQ) and scale is not None and scale.size == 1:
        node.ClearField("attribute")
    return node


def _original(
    layers: Layers, layer: Layer, original: tuple[Node, Node], floating: Graph
) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto], str]:
    """The float model's nodes on this layer's inputs, the tensors that they read, and their output."""
    graph, (first, last) = layers.graph, original
    operands = []
    for name in (name for name in layer.core.inputs if name and name not in graph.constants):
        quantizer = graph.producer(name, "DynamicQuantizeLinear")
        operands += [name] if quantizer is None else quantizer.inputs[: name == quantizer.outputs[0]]
    theirs = [name for name in floating.producers[first.writes[0]].inputs if name and name not in floating.constants]
    if len(operands) != len(theirs) or any(name in layers.grids for name in operands):
        raise RunFailed("its original has other inputs")
    nodes = needed_for(last.writes[:1], floating.nodes, theirs)
    names = {name: f"{name} in float" for node in nodes for name in (*node.input, *node.output) if name}
    stored = [floating.tensor(name) for name in names if name in floating.stored]
    for tensor in stored:
        tensor.name = names[tensor.name]
    names |= dict(zip(theirs, operands, strict=True))
    return [_copied(node, names) for node in nodes], stored, names[last.writes[0]]


def _unrounded(layers: Layers, reals: dict[str, str]) -> Iterator[onnx.NodeProto]:
    """The nodes that hand real values to the readers of some codes. `reals` gains the codes that are moved copies."""
    graph, grids = layers.graph, dict[str, Op]()
    for op in graph.ops:
        x = op.input(0)
        if op.type == DQ and x in reals:
            grids[op.outputs[0]] = op
            yield helper.make_node("Identity", [reals[x]], op.outputs)
            if op.written_as != DQ and op.source is not None:  # the kernel gives way to its parts
                yield _standalone(graph.producers[op.source.output[0]], graph)
        elif op.type in ON_ONE_GRID and x in reals and op.type not in _WITH_CODES:
            reals |= {name: f"{name} in float" for name in op.outputs}
            yield _copied(op.proto, reals)
        elif op.type in ON_ONE_GRID and x in grids:
            grids |= dict.fromkeys(op.outputs, grids[x])
        elif op.type == Q and x in grids and layers.has_same_grid(op, grids[x]):
            reals[op.outputs[0]] = x


def with_layer_in_float(
    layers: Layers, layer: Layer, original: tuple[Node, Node] | None, floating: Graph
) -> onnx.ModelProto:
    graph = layers.graph
    if layer.core.type == Q:
        added, stored, y = list[onnx.NodeProto](), list[onnx.TensorProto](), layer.core.inputs[0]
    elif original:
        added, stored, y = _original(layers, layer, original, floating)
    else:
        raise RunFailed("it has no original")
    reals = {layer.output: y} if layer.output in layers.grids else {}
    added += _unrounded(layers, reals) if reals else [helper.make_node("Identity", [y], [layer.output])]
    parts = (op for op in dict.fromkeys(graph.producers.values()) if op.source and op.outputs != [*op.source.output])
    outputs = (helper.make_empty_tensor_value_info(reals.get(name, name)) for name in graph.outputs)
    nodes = [*graph.nodes, *(_standalone(op, graph) for op in parts), *added]  # of two writers, the later counts
    return graph.rebuilt(nodes, graph.model.graph.input, outputs, stored)
