"""Softmax, the activation functions and layer normalization as a QDQ model states them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from qconform.adapters.api import Array, supported_if
from qconform.adapters.arguments.functions import unary
from qconform.adapters.graphs.builder import Graph

OPERATORS = {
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


class Pattern(NamedTuple):
    """A float operator between its quantizers."""

    op: str
    graph: Graph
    output: str


def _pattern(graph: Graph, op: str, x: Array, params: dict[str, Any], *others: str, **attributes: Any) -> Pattern:
    source, y = unary(x, params, wider=params["y_dtype"])
    value = graph.node(op, graph.dequantized(*source), *others, **attributes)
    if op == "Sqrt":  # ONNX has no inverse root
        value = graph.node("Reciprocal", value)
    return Pattern(op, graph, graph.quantized(value, y.scale, y.zero_point, y.dtype))


def softmax(x: Array, axis: int, beta: float, log: bool, **params: Any) -> Pattern:
    op = "LogSoftmax" if log else "Softmax"
    supported_if(beta == 1, f"{op} has no beta")
    return _pattern(Graph(), op, x, params, axis=axis)


def _slopes(graph: Graph, slope: Array, scale: Any, zero_point: int) -> str:
    if np.size(scale) == 1:
        return graph.dequantized(slope, np.ravel(scale)[0], zero_point, constant=True)
    supported_if(slope.size in slope.shape, "DequantizeLinear takes scales along one axis")
    return graph.dequantized(slope, np.ravel(scale), zero_point, slope.shape.index(slope.size), constant=True)


def activation(x: Array, slope: Array | None, function: str, **params: Any) -> Pattern:
    graph, attributes = Graph(), {"alpha": params["alpha"], "beta": params["beta"]}
    if function == "hard_sigmoid" and params["alpha"] is None:
        attributes["alpha"] = 1 / 6
    elif function == "gelu":
        attributes["approximate"] = params["approximate"]
    slopes = [] if slope is None else [_slopes(graph, slope, params["slope_scale"], params["slope_zero_point"])]
    return _pattern(graph, OPERATORS[function], x, params, *slopes, **attributes)


def layer_norm(x: Array, gamma: Array | None, beta: Array | None, axis: int, eps: float, **params: Any) -> Pattern:
    graph = Graph()
    scale = graph.constant(np.ones(x.shape[axis:]) if gamma is None else gamma, np.float32)
    bias = [] if beta is None else [graph.constant(beta)]
    return _pattern(graph, "LayerNormalization", x, params, scale, *bias, axis=axis, epsilon=eps)
