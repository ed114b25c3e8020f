from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.unweighted import input_of, output_of
from qconform.adapters.frameworks.onnx_graph import Graph
from qconform.adapters.frameworks.openvino.compiled import run_graph


def _reduced(call: Call, op: str, x: Array, axes: list[int], keep_dims: bool, **params: Any) -> Outputs:
    graph, y = Graph(), output_of(params)
    real = graph.node(op, graph.dequantized(*input_of(x, params)), graph.constant(axes, "int64"), keepdims=keep_dims)
    return {"y": run_graph(call, op, graph, graph.quantized(real, y.scale, y.zero_point, y.dtype))}


def qmean(call: Call, **arguments: Any) -> Outputs:
    return _reduced(call, "ReduceMean", **arguments)


def qsum(call: Call, **arguments: Any) -> Outputs:
    return _reduced(call, "ReduceSum", **arguments)
