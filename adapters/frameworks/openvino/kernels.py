"""Each layer is a QDQ pattern, which the plugin turns into an integer kernel where it has one."""

from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs, implemented_if
from qconform.adapters.arguments.kernels import Kernel
from qconform.adapters.frameworks.openvino.compiled import require_plain_layout, require_whole_range, run_graph
from qconform.adapters.graphs import patterns
from qconform.adapters.graphs.builder import Graph

_OTHER_TYPES = "int16", "int4"


def qlinear(call: Call, **arguments: Any) -> Outputs:
    return _layer(call, Kernel(arguments, _OTHER_TYPES), "Gemm", 0, transB=1)


def qconv2d(call: Call, **arguments: Any) -> Outputs:
    kernel = Kernel(arguments, _OTHER_TYPES)
    return _layer(call, kernel, "Conv", 0, **patterns.convolution_window(kernel))


def qconv_transpose2d(call: Call, **arguments: Any) -> Outputs:
    kernel = Kernel(arguments, _OTHER_TYPES)
    return _layer(
        call, kernel, "ConvTranspose", 1, **patterns.convolution_window(kernel), output_padding=kernel.output_padding
    )


def qbatch_matmul(call: Call, **arguments: Any) -> Outputs:
    return _layer(call, Kernel(arguments, _OTHER_TYPES), "MatMul", -1)


def _layer(call: Call, kernel: Kernel, op: str, axis: int, **attributes: Any) -> Outputs:
    require_plain_layout(not kernel.channels_last)
    implemented_if({kernel.x.dtype, kernel.w_dtype}.isdisjoint(_OTHER_TYPES), "give a layer 16-bit or 4-bit codes")
    graph, y = Graph(), kernel.y
    inputs = patterns.real_operands(graph, kernel, kernel.x, kernel.w, axis, constant=op != "MatMul")
    if op == "MatMul" and len(inputs) == 3:
        real = graph.node("Add", graph.node(op, *inputs[:2]), inputs[2])
    else:
        real = graph.node(op, *inputs, **attributes)
    require_whole_range(not kernel.clamps)
    codes = graph.quantized(graph.node("Relu", real) if kernel.relu else real, y.scale, y.zero_point, y.dtype)
    return {
        "y": run_graph(call, op + ", depthwise" * (op == "Conv" and kernel.depthwise), graph, codes, kernel.threads)
    }
