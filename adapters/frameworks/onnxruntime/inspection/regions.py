"""Which nodes of an ONNX graph are quantized and how much they compute, from the graph alone.

That also serves the bodies of If, Loop and Scan, whose tensors a run does not show.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import onnx

from qconform.adapters.frameworks.onnxruntime.inspection.graph import Wiring, attributes
from qconform.adapters.inspection.records import IN_FLOAT, MOVE, Node

MOVES = {
    *("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Slice", "Split", "Gather"),
    *("Expand", "Tile", "Pad", "Shape", "DepthToSpace", "SpaceToDepth", "ReorderInput", "ReorderOutput"),
}
Shapes = Callable[[str], Sequence[int] | None]

_QUANTIZED = re.compile(r"^Q[A-Z]|[Qq]uant|Integer|NBits|Bnb4|Q4|Float8")
_YIELDS_CODES = re.compile(r"^Q[A-Z]|QuantizeLinear")
_ENDS_CODES = re.compile(r"Dequantize|Integer|Shape|Size|Arg|Cast")
_PRODUCTS = re.compile(r"Conv|MatMul|Gemm|Einsum|LSTM|GRU|RNN|Attention")


def bodies(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    for item in node.attribute:
        yield from ((item.name, graph) for graph in ([item.g] if item.HasField("g") else item.graphs))


def every_node(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        yield from (inner for _, body in bodies(node) for inner in every_node(body.node))


def is_quantized_op(op: str) -> bool:
    return bool(_QUANTIZED.search(op))


def is_quantized(model: onnx.ModelProto) -> bool:
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    local = {function.name for function in model.functions}
    return any(is_quantized_op(node.op_type) and node.op_type not in local for node in every_node(nodes))


@dataclass
class Regions:
    """Of a graph and its bodies. A node goes by its first output."""

    quantized: set[str] = field(default_factory=set)
    #: Those that are computed from stored tensors alone.
    constants: set[str] = field(default_factory=set)
    _codes: set[str] = field(default_factory=set)
    _dequantized: set[str] = field(default_factory=set)

    def add(self, graph: onnx.GraphProto) -> Regions:
        self.constants.update(tensor.name for tensor in graph.initializer)
        requantized = _before_quantizers(graph)
        for node in graph.node:
            op, inputs = node.op_type, [name for name in node.input if name]
            has_body = bool([self.add(body) for _, body in bodies(node)])
            if is_constant := self.constants.issuperset(inputs) and not has_body:
                self.constants.update(node.output)
            reads_codes, from_codes = not self._codes.isdisjoint(inputs), self._dequantized.intersection(inputs)
            if op == "DequantizeLinear" or (from_codes and (is_constant or op in MOVES or op == "Cast")):
                self._dequantized.update(node.output)
            if (reads_codes or _YIELDS_CODES.search(op)) and not _ENDS_CODES.search(op):
                self._codes.update(node.output[:1] if op == "DynamicQuantizeLinear" else node.output)
            if _PRODUCTS.search(op):
                simulates = self._dequantized.issuperset(inputs[:2])
            else:
                simulates = node.output[0] in requantized and self._dequantized >= set(inputs) - self.constants
            has_weights = not self.constants.isdisjoint(from_codes)
            if is_quantized_op(op) or has_weights or (op not in MOVES and not has_body and (reads_codes or simulates)):
                self.quantized.add(node.output[0])
        return self


def _before_quantizers(graph: onnx.GraphProto) -> set[str]:
    """The tensors that reach a QuantizeLinear, but for being moved or clamped."""
    found: set[str] = set()
    for node in reversed(graph.node):
        passes = node.op_type in (*MOVES, "Relu", "Clip") and node.output[0] in found
        found.update(node.input[: node.op_type == "QuantizeLinear" or passes])
    return found


def multiply_adds(node: onnx.NodeProto, shape: Shapes) -> int:
    """0 for an op that is no product, or whose shapes are not known."""
    op, second = node.op_type, 3 if re.match("QLinear|QGemm", node.op_type) else 1
    if not _PRODUCTS.search(op) or len(node.input) <= second:
        return 0
    x, w, y = (shape(name) or () for name in (node.input[0], node.input[second], node.output[0]))
    if "Conv" in op:
        return math.prod(x if "Transpose" in op else y) * math.prod(w[1:]) if w else 0
    if re.search("LSTM|GRU|RNN", op):
        return math.prod(x[:-1]) * (math.prod(w) + math.prod(shape(node.input[2]) or ()))
    if x and y and "Attention" not in op:
        return math.prod(y) * x[-2 if attributes(node).get("transA") else -1]
    return math.prod(x[:-1]) * math.prod(w) if w else 0


def stored_shapes(graph: onnx.GraphProto) -> dict[str, list[int]]:
    """As the graph and its bodies declare them, with 1 for a free size."""
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for item in (*graph.input, *graph.value_info, *graph.output):
        if item.type.tensor_type.HasField("shape"):
            shapes.setdefault(item.name, [size.dim_value or 1 for size in item.type.tensor_type.shape.dim])
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in shapes:
            shapes.setdefault(node.output[0], shapes[node.input[0]])
        for _, body in bodies(node):
            shapes |= stored_shapes(body)
    return shapes


def layer_name(prefix: str, node: onnx.NodeProto) -> str:
    return f"{prefix}{node.name or node.output[0]}"


def inside(outer: onnx.NodeProto, prefix: str = "") -> Iterator[tuple[str, onnx.NodeProto, str]]:
    """Each node of its bodies, at any depth, with its name and the op whose body holds it."""
    for label, body in bodies(outer):
        here = f"{layer_name(prefix, outer)}/{label}/"
        for node in body.node:
            yield layer_name(here, node), node, outer.op_type
            yield from inside(node, here)


def body_nodes(outer: onnx.NodeProto, regions: Regions, shape: Shapes) -> Iterator[Node]:
    for name, proto, holder in inside(outer):
        quantized = proto.output[0] in regions.quantized
        if proto.output[0] not in regions.constants:
            role = MOVE if proto.op_type in MOVES and not quantized else proto.op_type.lower()
            reason = f"it is inside {holder}, whose tensors a run does not show" if quantized else IN_FLOAT
            yield Node(
                name,
                proto.op_type,
                role,
                [],
                [],
                unchecked=reason,
                multiply_adds=multiply_adds(proto, shape),
                hidden=True,
            )


def dropped_quantizers(written: Wiring, run: Wiring) -> Iterator[Node]:
    """The file's quantizers whose scale no quantized op has after optimization.

    The layers that do run may then each be right, and the model still compute what the file does not say.
    """
    operands = (
        run.value(name)
        for node in run.nodes
        if is_quantized_op(node.op_type)
        for name in node.input
        if name in run.constants
    )
    scales = {values.tobytes() for values in operands if values is not None and values.dtype.kind == "f"}
    needed = _needed(written)
    for node in written.nodes:
        scale = written.input(node, 1) if node.op_type == "QuantizeLinear" and node.output[0] in needed else None
        if scale is not None and scale.tobytes() not in scales:
            reason = "the optimizer took its grid away, so the model may compute what the file does not say"
            yield Node(node.name, node.op_type, "dropped", [], [], unchecked=reason, hidden=True)


def _needed(wiring: Wiring) -> set[str]:
    """The tensors that an output depends on."""
    needed = set(wiring.outputs)
    for node in reversed(wiring.nodes):
        if not needed.isdisjoint(node.output):
            needed.update(name for inner in every_node([node]) for name in inner.input)
    return needed
