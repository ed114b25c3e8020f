from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.kernels import Kernel
from qconform.adapters.drivers.releases import since
from qconform.adapters.frameworks.onnxruntime.session import run
from qconform.adapters.graphs import patterns
from qconform.adapters.graphs.builder import Graph


def integer_matmul(call: Call, **arguments: Any) -> Outputs:
    kernel = Kernel.of_sums(arguments)
    supported_if(not kernel.w.per_channel or kernel.w.values.ndim == 2, "a list of zero points goes with one matrix b")
    return _run(call, "MatMulInteger", kernel)


def integer_conv2d(call: Call, **arguments: Any) -> Outputs:
    kernel = Kernel.of_sums(arguments)
    supported_if(not kernel.w.per_channel, "its ConvInteger takes one zero point for all its weights")
    if "int8" in (kernel.x.dtype, kernel.w.dtype):
        since("onnxruntime", "1.24", "ConvInteger on int8")
    return _run(call, "ConvInteger", kernel, **patterns.convolution_window(kernel))


def _run(call: Call, op: str, kernel: Kernel, **attributes: Any) -> Outputs:
    implemented_if(call.device == "cpu", f"run {op} on CUDA")
    graph, x = Graph(), kernel.x
    w = kernel.w.to("int8") if x.dtype == "int8" else kernel.w
    zero_points = [graph.constant(codes.zero_point, codes.dtype) for codes in (x, w)]
    y = graph.node(op, graph.fed(x.values), graph.constant(w.values), *zero_points, **attributes)
    call.using(f"{op}, {x.dtype} by {w.dtype}")
    return {"y": run(call, graph, y, threads=kernel.threads)}
