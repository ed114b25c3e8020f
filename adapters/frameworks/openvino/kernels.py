"""Each layer is a QDQ pattern, which the plugin turns into an integer kernel where it has one."""

from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs
from qconform.adapters.arguments.kernels import Kernel
from qconform.adapters.frameworks.openvino.compiled import require_plain_layout, run_graph
from qconform.adapters.graphs import patterns
from qconform.adapters.graphs.builder import Graph


def qlinear(call: Call, **arguments: Any) -> Outputs:
    return _layer(call, Kernel(arguments), "Gemm", 0, transB=1)


def qconv2d(call: Call, **arguments: Any) -> Outputs:
    kernel = Kernel(arguments)
    return _layer(call, kernel, "Conv", 0, **patterns.convolution_window(kernel))


def qconv_transpose2d(call: Call, **arguments: Any) -> Outputs:
    kernel = Kernel(arguments)
    return _layer(
        call, kernel, "ConvTranspose", 1, **patterns.convolution_window(kernel), output_padding=kernel.output_padding
    )


def qbatch_matmul(call: Call, **arguments: Any) -> Outputs:
    return _layer(call, Kernel(arguments), "MatMul", -1)


def _layer(call: Call, kernel: Kernel, op: str, axis: int, **attributes: Any) -> Outputs:
    require_plain_layout(not kernel.channels_last)
    graph, y = Graph(), kernel.y
    inputs = patterns.real_operands(graph, kernel, kernel.x, kernel.w, axis, constant=op != "MatMul")
    if op == "MatMul" and len(inputs) == 3:
        real = graph.node("Add", graph.node(op, *inputs[:2]), inputs[2])
    else:
        real = graph.node(op, *inputs, **attributes)
    kernel.require_whole_range()
    codes = graph.quantized(graph.node("Relu", real) if kernel.relu else real, y.scale, y.zero_point, y.dtype)
    return {
        "y": run_graph(call, op + ", depthwise" * (op == "Conv" and kernel.depthwise), graph, codes, kernel.threads)
    }
