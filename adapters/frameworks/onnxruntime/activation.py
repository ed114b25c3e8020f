from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.functions import unary
from qconform.adapters.arguments.unweighted import Codes, Output
from qconform.adapters.frameworks.onnx_graph import Graph
from qconform.adapters.frameworks.onnxruntime.elementwise import integer_kernel
from qconform.adapters.frameworks.onnxruntime.session import run

_OPERATORS = {
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "hard_swish": "HardSwish",
    "hard_sigmoid": "HardSigmoid",
    "gelu": "Gelu",
    "leaky_relu": "LeakyRelu",
    "prelu": "PRelu",
    "elu": "Elu",
    "exp": "Exp",
    "rsqrt": "Sqrt",
}


def float_api(op: str) -> str:
    return f"{op} between quantizers"


def has_integer_kernel(call: Call, x: Codes, y: Output) -> bool:
    """Whether an op with a QLinear form has one for these types on this device."""
    return call.device == "cpu" and x.values.dtype == y.dtype != "int16"


def between_quantizers(call: Call, op: str, x: Codes, y: Output, nodes: Callable[[Graph, str], str]) -> Outputs:
    """Run an op that has no integer kernel as a QDQ model does: in float. `nodes` adds it to the graph."""
    graph = Graph()
    call.using(float_api(op), native=False)
    real = nodes(graph, graph.dequantized(*x))
    return {"y": run(call, graph, graph.quantized(real, y.scale, y.zero_point, y.dtype), ["QuantizeLinear"])}


def qactivation(call: Call, x: Array, slope: Array | None, function: str, **params: Any) -> Outputs:
    op, (source, y) = _OPERATORS[function], unary(x, params, wider=params["y_dtype"])
    attributes = {name: params[name] for name in ("alpha", "beta") if params[name] is not None}
    if op in ("Sigmoid", "LeakyRelu") and has_integer_kernel(call, source, y):
        call.using(f"QLinear{op}")
        return {"y": integer_kernel(call, op, [source], y, **attributes)}
    if op == "HardSigmoid":
        attributes.setdefault("alpha", 1 / 6)
    elif op == "Gelu":
        attributes["approximate"] = params["approximate"]
    supported_if(np.size(params["slope_scale"]) == 1, "DequantizeLinear takes one scale for slopes of any shape")

    def nodes(graph: Graph, real: str) -> str:
        grid = params["slope_scale"], params["slope_zero_point"]
        slopes = [] if slope is None else [graph.dequantized(slope, *grid, constant=True)]
        value = graph.node(op, real, *slopes, **attributes)
        return graph.node("Reciprocal", value) if function == "rsqrt" else value

    return between_quantizers(call, op, source, y, nodes)
