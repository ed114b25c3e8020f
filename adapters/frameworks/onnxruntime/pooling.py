from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.unweighted import input_of, output_of
from qconform.adapters.frameworks.onnxruntime.elementwise import integer_kernel, operator_form
from qconform.adapters.frameworks.onnxruntime.session import run
from qconform.adapters.graphs import patterns
from qconform.adapters.graphs.builder import Graph


def _window(params: dict[str, Any]) -> dict[str, Any]:
    implemented_if(params["layout"] == "contiguous", "use the channels-last pooling ops")
    return patterns.pooling_window(params)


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


def qmean(call: Call, x: Array, axes: list[int], keep_dims: bool, **params: Any) -> Outputs:
    source, y = input_of(x, params), output_of(params)
    channels_first, channels_last = list(range(2, x.ndim)), list(range(1, x.ndim - 1))
    supported_if(axes in (channels_first, channels_last), "its only integer mean is global pooling")
    call.using("QLinearGlobalAveragePool")
    if axes == channels_first:
        means = integer_kernel(call, "GlobalAveragePool", [source], y)
    else:
        means = operator_form(call, "GlobalAveragePool", [source], y, channels_last=1)
    return {"y": means if keep_dims else means.squeeze(tuple(axes))}
