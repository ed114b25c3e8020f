"""Each layer is a QDQ pattern, which the plugin turns into an integer kernel where it has one."""

from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs
from qconform.adapters.arguments.kernels import Kernel
from qconform.adapters.frameworks.openvino.compiled import require_plain_layout, run_graph
from qconform.adapters.graphs.builder import Graph


def qlinear(call: Call, **arguments: Any) -> Outputs:
    return _layer(call, Kernel(arguments), "Gemm", 0, transB=1)


def qconv2d(call: Call, **arguments: Any) -> Outputs:
    kernel = Kernel(arguments)
    return _layer(call, kernel, "Conv", 0, **_geometry(kernel))


def qconv_transpose2d(call: Call, **arguments: Any) -> Outputs:
    kernel = Kernel(arguments)
    return _layer(call, kernel, "ConvTranspose", 1, **_geometry(kernel), output_padding=kernel.output_padding)


def qbatch_matmul(call: Call, **arguments: Any) -> Outputs:
    return _layer(call, Kernel(arguments), "MatMul", -1)


def _geometry(kernel: Kernel) -> dict[str, Any]:
    pads = (*kernel.before, *kernel.after)
    return {"strides": kernel.stride, "pads": pads, "dilations": kernel.dilation, "group": kernel.groups}


def _layer(call: Call, kernel: Kernel, op: str, axis: int, **attributes: Any) -> Outputs:
    require_plain_layout(not kernel.channels_last)
    graph, x, w, y = Graph(), kernel.x, kernel.w, kernel.y
    inputs = [
        graph.dequantized(x.values, x.scale, x.zero_point),
        graph.dequantized(w.values, w.scale, w.zero_point, axis if w.per_channel else None, constant=op != "MatMul"),
    ]
    if kernel.bias is not None:
        inputs.append(graph.dequantized(kernel.bias, kernel.bias_scale, 0, 0 if w.per_channel else None, constant=True))
    elif kernel.float_bias is not None:
        inputs.append(graph.constant(kernel.float_bias))
    if op == "MatMul" and len(inputs) == 3:
        real = graph.node("Add", graph.node(op, *inputs[:2]), inputs[2])
    else:
        real = graph.node(op, *inputs, **attributes)
    kernel.require_whole_range()
    codes = graph.quantized(graph.node("Relu", real) if kernel.relu else real, y.scale, y.zero_point, y.dtype)
    return {
        "y": run_graph(call, op + ", depthwise" * (op == "Conv" and kernel.depthwise), graph, codes, kernel.threads)
    }
