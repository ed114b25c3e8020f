from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.unweighted import input_of, output_of
from qconform.adapters.frameworks.onnx_graph import Graph
from qconform.adapters.frameworks.onnxruntime.elementwise import integer_kernel
from qconform.adapters.frameworks.onnxruntime.session import run


def _window(params: dict[str, Any]) -> dict[str, Any]:
    implemented_if(params["layout"] == "contiguous", "use the channels-last pooling ops")
    return {
        "kernel_shape": params["kernel"],
        "strides": params["stride"],
        "pads": params["padding"],
        "ceil_mode": int(params["ceil_mode"]),
    }


def qavg_pool2d(call: Call, x: Array, count_padding: bool, **params: Any) -> Outputs:
    op, attributes = "AveragePool", {**_window(params), "count_include_pad": int(count_padding)}
    if params["kernel"] == list(x.shape[2:]) and not any(params["padding"]):
        op, attributes = "GlobalAveragePool", {}
    call.using(f"QLinear{op}")
    return {"y": integer_kernel(call, op, [input_of(x, params)], output_of(params), **attributes)}


def qmax_pool2d(call: Call, x: Array, dilation: list[int], **params: Any) -> Outputs:
    graph, window = Graph(), _window(params)
    supported_if(output_of(params).unclamped, "MaxPool has no fused clamp")
    call.using("MaxPool")
    return {"y": run(call, graph, graph.node("MaxPool", graph.fed(x), dilations=dilation, **window), kernels=[])}
