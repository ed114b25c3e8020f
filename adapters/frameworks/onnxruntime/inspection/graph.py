"""Finding one's way in an ONNX graph, and back from the optimizer's graph to the file's."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from qconform.adapters.api import Array
from qconform.adapters.inspection.records import Node

#: What the optimizer appends to the name of a node that it replaces.
_SUFFIX = re.compile(r"(_token_\d+|_nhwc|_nchwc|/[A-Za-z]+Fusion/?|_[A-Za-z]+Fusion)$")


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}


def _is_reordering(node: onnx.NodeProto, op: str) -> bool:
    """Some float kernels take their channels in blocks, and these two ops convert from NCHW and back."""
    return bool(node.op_type == op and not attributes(node).get("channels_last"))


class Wiring:
    """A graph, with the values of its constants and, once it has run, of its other tensors."""

    def __init__(self, graph: onnx.GraphProto, folder: Path) -> None:
        self.values: dict[str, Array] = {}
        self.outputs = {output.name for output in graph.output}
        self._folder = folder
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self._producers = {name: node for node in graph.node for name in node.output if name}
        #: The stored tensors, and those that are computed from them alone.
        self.constants = set(self._stored)
        self._consumers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        #: The nodes that depend on the model's inputs.
        self.nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            for name in node.input:
                self._consumers[name].append(node)
            if node.op_type == "Constant" and "value" in attributes(node):
                self._stored[node.output[0]] = attributes(node)["value"]
            if self.reads(node) or any(item.HasField("g") for item in node.attribute):
                self.nodes.append(node)
            else:
                self.constants.update(node.output)
        #: The tensors that only a run can tell. Dequantized weights are four times the size, and not needed.
        self.computed = [
            name
            for node in graph.node
            for name in node.output
            if name and name not in self._stored and not (node.op_type == "DequantizeLinear" and name in self.constants)
        ]

    def readers(self, name: str) -> list[onnx.NodeProto]:
        found = (self.readers(x.output[0]) if _is_reordering(x, "ReorderInput") else [x] for x in self._consumers[name])
        return [node for nodes in found for node in nodes]

    def reads(self, node: onnx.NodeProto) -> list[str]:
        return [name for name in node.input if name and name not in self.constants]

    def value(self, name: str) -> Array | None:
        if name not in self.values and name in self._stored:
            self.values[name] = numpy_helper.to_array(self._stored[name], str(self._folder))
        return self.values.get(name)

    def shape(self, name: str) -> tuple[int, ...] | None:
        """Also of dequantized weights, and of tensors whose type NumPy lacks."""
        if name in self.values:
            return self.values[name].shape
        if name in self._stored:
            return tuple(self._stored[name].dims)
        source = self.producer(name, "DequantizeLinear") or self.producer(name, "QuantizeLinear")
        return self.shape(source.input[0]) if source else None

    def input(self, node: onnx.NodeProto, index: int) -> Any:
        """None for an optional input that is left out."""
        return self.value(node.input[index]) if index < len(node.input) else None

    def producer(self, name: str, op: str) -> onnx.NodeProto | None:
        """The node that writes this tensor, if it is such an op."""
        node = self._producers.get(name)
        if node is not None and _is_reordering(node, "ReorderInput"):
            return self.producer(node.input[0], op)
        return node if node is not None and node.op_type == op else None

    def successor(self, node: onnx.NodeProto, *ops: str) -> onnx.NodeProto | None:
        """The node that alone reads this one's output, if it is one of these ops."""
        readers = self._consumers[node.output[0]]
        alone = len(readers) == 1 and node.output[0] not in self.outputs
        if alone and _is_reordering(readers[0], "ReorderOutput"):
            return self.successor(readers[0], *ops)
        return readers[0] if alone and readers[0].op_type in ops else None


def in_file_order(nodes: list[Node], graph: onnx.GraphProto) -> list[Node]:
    """Give the nodes the file's names and order. What the optimizer added follows its inputs."""
    places = {node.name: place for place, node in enumerate(graph.node)}
    names = {output: node.name for node in graph.node for output in node.output} | {name: name for name in places}
    written: dict[str, int] = {}
    keys = []
    for node in nodes:
        name = node.name
        while name not in names and _SUFFIX.search(name):
            name = _SUFFIX.sub("", name)
        node.name = names.get(name, node.name)
        keys.append(max([places.get(node.name, -1), *(written.get(tensor, -1) for tensor in node.reads)]))
        written |= dict.fromkeys(node.writes, keys[-1])
    return [nodes[index] for index in sorted(range(len(nodes)), key=keys.__getitem__)]
