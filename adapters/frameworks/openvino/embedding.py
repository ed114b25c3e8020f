from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, per_channel
from qconform.adapters.frameworks.onnx_graph import Graph
from qconform.adapters.frameworks.openvino.compiled import run_graph


def qembedding(call: Call, ids: Array, w: Array, w_scale: Any, w_zero_point: Any, w_dtype: str) -> Outputs:
    graph = Graph()
    grid = graph.grid(per_channel(w_scale, len(w), "float32"), per_channel(w_zero_point, len(w), "int16"), w_dtype)
    table = graph.node("DequantizeLinear", graph.constant(w, w_dtype), *grid, axis=0)
    return {"y": run_graph(call, "Gather", graph, graph.node("Gather", table, graph.fed(ids)))}
