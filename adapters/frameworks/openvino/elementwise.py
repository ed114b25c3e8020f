from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import Codes, Output, operands
from qconform.adapters.frameworks.onnx_graph import Graph
from qconform.adapters.frameworks.openvino.compiled import require_plain_layout, run_graph


def between_quantizers(
    call: Call, op: str, inputs: Sequence[Codes], y: Output, threads: int = 1, **attributes: Any
) -> Array:
    """Run ONNX's `op` in a QDQ pattern."""
    supported_if(y.unclamped, "QuantizeLinear always uses the type's whole range")
    graph = Graph()
    real = graph.node(op, *(graph.dequantized(*x) for x in inputs), **attributes)
    codes = graph.quantized(graph.node("Relu", real) if y.relu else real, y.scale, y.zero_point, y.dtype)
    return run_graph(call, op, graph, codes, threads)


def binary(call: Call, op: str, a: Array, b: Array, layout: str, threads: int, **params: Any) -> Outputs:
    require_plain_layout(layout == "contiguous")
    first, second, y = operands(a, b, params)
    return {"y": between_quantizers(call, op, [first, second], y, threads)}


def qadd(call: Call, **arguments: Any) -> Outputs:
    return binary(call, "Add", **arguments)


def qmul(call: Call, **arguments: Any) -> Outputs:
    return binary(call, "Mul", **arguments)
