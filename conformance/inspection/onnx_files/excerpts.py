"""One layer of an ONNX file as a model of its own."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper

from qconform.adapters.inspection.records import Excerpt
from qconform.inspection.onnx_files.graph import needed_for, read_by
from qconform.inspection.onnx_files.layers import DQ, Layer, Q
from qconform.inspection.onnx_files.walk import Walk
from qconform.inspection.standard.evaluate import evaluate
from qconform.inspection.standard.ops import Op
from qconform.inspection.standard.ranges import Range
from qconform.reference.core.arrays import Array


def excerpts(walk: Walk, layer: Layer, expected: Range) -> Iterator[tuple[Excerpt, Range]]:
    """From the tensors that the run showed, up to the one at which the layer deviates.

    The optimizer moves int8 codes to its uint8 kernels only between a quantizer and a dequantizer. So the second
    excerpt takes and gives real values.
    """
    graph, evidence = walk.graph, walk.evidence[layer]
    own = {name for each in (layer, *evidence.region) for op in each.ops for name in op.outputs}
    own |= {name for name in walk.seen if graph.producer(name, "DynamicQuantizeLinear")}
    nodes = needed_for([evidence.tensor], graph.nodes, walk.seen - own)
    reads = dict.fromkeys(name for node in nodes for name in read_by(node) if name in walk.seen - own)
    inputs = {name: walk.range(name).centre for name in reads}
    yield _excerpt(walk, nodes, inputs, evidence.tensor, expected.centre), expected

    def converted(type: str, name: str, values: Range) -> Range:
        """Adds a node of this type between the codes and their real values."""
        grid = walk.layers.grids[name]
        settings = {key: value for key, value in grid.attributes.items() if key in ("axis", "block_size")}
        ends = [f"{name} real", name][:: 1 if type == Q else -1]
        nodes.append(helper.make_node(type, [ends[0], *grid.inputs[1:]], ends[1:], **settings))
        return evaluate(Op("", DQ, [], [], settings), [values, *map(walk.range, filter(None, grid.inputs[1:]))])[0]

    nodes, output = list(graph.nodes), evidence.tensor
    for name in (name for name in reads if name in walk.layers.grids):
        inputs[f"{name} real"] = converted(Q, name, Range.exact(inputs.pop(name))).centre
    if output in walk.layers.grids:
        expected, output = converted(DQ, output, expected), f"{output} real"
    yield _excerpt(walk, nodes, inputs, output, expected.centre), expected


def _excerpt(walk: Walk, nodes: list[onnx.NodeProto], inputs: dict[str, Array], output: str, y: Array) -> Excerpt:
    def port(name: str, values: Array) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)

    model = walk.graph.rebuilt(nodes, (port(*item) for item in inputs.items()), [port(output, y)])
    for tensor in model.graph.initializer:
        tensor.CopyFrom(walk.graph.tensor(tensor.name))
    return Excerpt(np.frombuffer(model.SerializeToString(), np.uint8), list(inputs.values()))
