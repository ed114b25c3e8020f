"""The layers of a walk, in the terms that every format shares."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from qconform.adapters.api import Unsupported
from qconform.adapters.inspection.records import IN_FLOAT, MOVE, MOVED, UNNAMED, Node, Tensor
from qconform.base.errors import some
from qconform.inspection.onnx_files.checks import checks_of
from qconform.inspection.onnx_files.graph import Graph
from qconform.inspection.onnx_files.layers import DQ, Layer, Layers, Q, multiply_adds
from qconform.inspection.onnx_files.walk import Walk
from qconform.inspection.replay import HeldNode
from qconform.inspection.standard.ops import NoRule
from qconform.inspection.standard.ranges import is_real
from qconform.reference.core.arrays import Array

_NAMED = 6


def outline_of(graph: Graph, layer: Layer) -> HeldNode:
    writes = list(dict.fromkeys([layer.output, *(name for op in layer.ops for name in op.outputs if name)]))
    reads = [name for name in dict.fromkeys(x for op in layer.ops for x in graph.reads(op)) if name not in writes]
    reads = [] if layer.core.type in ("Shape", "Size") else reads
    return HeldNode(layer.core.name, layer.core.written_as, layer.role, reads, writes, unchecked=IN_FLOAT)


def float_nodes(layers: Layers, values: Mapping[str, Array]) -> list[Node]:
    nodes: list[Node] = [outline_of(layers.graph, layer) for layer in layers.all]
    for node, layer in zip(nodes, layers.all, strict=True):
        node.note = UNNAMED * (layer.core.source is not None and layer.core.source.doc_string == UNNAMED)
        if node.role != MOVE and node.writes[0] in values and is_real(values[node.writes[0]].dtype):
            node.output = Tensor(values[node.writes[0]])
    return nodes


def node_of(walk: Walk, layer: Layer) -> HeldNode:
    node, evidence, kernel = outline_of(walk.graph, layer), walk.evidence.get(layer), walk.kernel(layer)
    deviates = evidence is not None and evidence.held.verdict == "deviates"
    if layer in walk.errors:
        node.fail(walk.errors[layer])
        return node
    y = walk.ranges.get(layer.output)
    is_shape = y is not None and y.dtype == np.int64 and not layer.quantized
    if not deviates and (
        layer.role == MOVE or is_shape or (layer in walk.absorbed and not evidence and layer.quantized)
    ):
        return replace(node, role=MOVE)
    node.role, node.output = MOVED if layer.role == MOVE else layer.role, _output(walk, layer)
    if not (deviates or layer.quantized):
        return node
    node.held = evidence.held if evidence else None
    node.unchecked = evidence.held.message if evidence else "its output reaches no tensor that the runtime shows"
    node.multiply_adds = multiply_adds(layer.core, lambda name: _shape(walk, name))
    if layer.core.type == Q and layer.core.inputs[0] in walk.ranges:
        node.real_input = walk.ranges[layer.core.inputs[0]].centre
    if kernel:
        is_own = layer.core.type in (Q, DQ) or kernel.op not in (Q, DQ, "Cast")
        node.kernel, node.variant = kernel.op if is_own else node.kernel, kernel.variant
        node.simulated = layer.core.type not in (Q, DQ) and layer.ends_in_codes and not (is_own and kernel.api)
        node.saturates_on = kernel.saturates_on
    if evidence and evidence.region:
        others = [each.core.name for each in evidence.region]
        node.note = f"it is judged at {evidence.tensor}, as one with {some(others, _NAMED)}"
    if evidence:
        with node.describing():
            try:
                node.checks = checks_of(walk, layer, evidence.tensor, kernel.api if kernel else "")
            except (Unsupported, NoRule) as reason:
                node.unchecked = str(reason) if layer.core.type == "DynamicQuantizeLSTM" else node.unchecked
    return node


def _output(walk: Walk, layer: Layer) -> Tensor | None:
    try:
        y = walk.range(layer.output).centre
        return walk.with_grid(layer.output, y) if layer.output in walk.layers.grids or is_real(y.dtype) else None
    except NoRule:
        return None


def _shape(walk: Walk, name: str) -> tuple[int, ...]:
    if source := walk.graph.producer(name, DQ):
        return _shape(walk, source.inputs[0])
    try:
        return np.shape(walk.range(name).centre)
    except NoRule:
        return ()
