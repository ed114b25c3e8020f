from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.resize import onnx_resize
from qconform.adapters.arguments.unweighted import input_of, output_of
from qconform.adapters.frameworks.onnx_graph import Graph
from qconform.adapters.frameworks.openvino.compiled import run_graph


def qresize(call: Call, x: Array, **params: Any) -> Outputs:
    supported_if(params["layout"] == "contiguous", "the plugin chooses the layout itself")
    graph, y = Graph(), output_of(params)
    extent, attributes = onnx_resize(x, params, "contiguous")
    constants = (None if values is None else graph.constant(values) for values in extent)
    real = graph.node("Resize", graph.dequantized(*input_of(x, params)), *constants, **attributes)
    codes = graph.quantized(real, y.scale, y.zero_point, y.dtype)
    return {"y": run_graph(call, f"Resize, {params['mode']}", graph, codes)}
