from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.functions import unary
from qconform.adapters.frameworks.onnx_graph import Graph
from qconform.adapters.frameworks.onnxruntime.activation import between_quantizers


def qlayer_norm(
    call: Call, x: Array, gamma: Array | None, beta: Array | None, axis: int, eps: float, **params: Any
) -> Outputs:
    def nodes(graph: Graph, real: str) -> str:
        scale = graph.constant(np.ones(x.shape[axis:]) if gamma is None else gamma, np.float32)
        bias = [] if beta is None else [graph.constant(beta)]
        return graph.node("LayerNormalization", real, scale, *bias, axis=axis, epsilon=eps)

    return between_quantizers(call, "LayerNormalization", *unary(x, params, wider=params["y_dtype"]), nodes)
