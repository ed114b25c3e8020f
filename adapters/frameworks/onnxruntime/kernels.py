"""The optimized variant gets a QDQ pattern, which must fuse into the integer op. The other gets that op as written."""

from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.kernels import Codes, Kernel, as_codes
from qconform.adapters.drivers.releases import is_before, since
from qconform.adapters.frameworks.onnxruntime.session import run
from qconform.adapters.graphs import patterns
from qconform.adapters.graphs.builder import MICROSOFT, OPSET, Graph


def qlinear(call: Call, **arguments: Any) -> Outputs:
    return gemm(call, arguments)


def gemm(call: Call, arguments: dict[str, Any], alpha: float | None = None, beta: float | None = None) -> Outputs:
    layer = _Layer(call, arguments, "QGemm")
    if layer.fuses:
        return layer.run(layer.qdq("Gemm", 0, transB=1, alpha=alpha, beta=beta))
    inputs = *layer.operands(), layer.bias(), *layer.grid(layer.y)
    return layer.run(layer.graph.node("QGemm", *inputs, domain=MICROSOFT, transB=1, alpha=alpha))


def qconv2d(call: Call, **arguments: Any) -> Outputs:
    layer = _Layer(call, arguments, "QLinearConv")
    kernel, graph = layer.kernel, layer.graph
    alike = len(set(layer.w.zero_point.flat)) == 1
    implemented_if(alike or not is_before("onnxruntime", "1.32"), "give earlier releases a zero point a channel")
    geometry = patterns.convolution_window(kernel)
    if layer.fuses:  # the optimizer chooses the layout
        return layer.run(layer.qdq("Conv", 0, **geometry))
    if kernel.channels_last:
        layer.x = layer.x.holding(layer.x.values.transpose(0, 2, 3, 1))
        geometry.update(domain=MICROSOFT, channels_last=1)
    y = layer.run(graph.node("QLinearConv", *layer.operands(), *layer.grid(layer.y), layer.bias(), **geometry))["y"]
    return {"y": y.transpose(0, 3, 1, 2) if kernel.channels_last else y}


def qbatch_matmul(call: Call, **arguments: Any) -> Outputs:
    layer = _Layer(call, arguments, "QLinearMatMul")
    supported_if(layer.kernel.bias is None, "QLinearMatMul has no bias")
    supported_if(not layer.w.per_channel or layer.w.values.ndim == 2, "a list of scales goes with a single matrix b")
    since("onnxruntime", "1.20", f"QLinearMatMul of opset {OPSET}")
    if layer.fuses:
        return layer.run(layer.qdq("MatMul", -1, constant=False))
    return layer.run(layer.graph.node("QLinearMatMul", *layer.operands(constant=False), *layer.grid(layer.y)))


class _Layer:
    """The graph of one kernel, with operands in types that it takes."""

    def __init__(self, call: Call, arguments: dict[str, Any], op: str) -> None:
        supported_if(call.device == "cpu", f"the CUDA provider has no {op}")
        self.call, self.op, self.graph = call, op, Graph()
        self.kernel = kernel = Kernel(arguments)
        self.fuses = call.variant == "optimized"
        supported_if(self.fuses or kernel.float_bias is None, f"{op} takes an int32 bias only")
        # On x86 the optimizer fuses uint8 activations only, and moves those inside an int8 model to uint8 itself.
        dtype = "uint8" if self.fuses else kernel.x.dtype
        self.x, self.y = kernel.x.to(dtype), kernel.y.to(dtype)
        self.w = kernel.w.to("int8") if dtype == "int8" else kernel.w

    def grid(self, codes: Codes) -> tuple[str, str]:
        return self.graph.grid(codes.scale, codes.zero_point, codes.dtype)

    def operands(self, constant: bool = True) -> list[str]:
        w = self.graph.constant(self.w.values) if constant else self.graph.fed(self.w.values)
        return [self.graph.fed(self.x.values), *self.grid(self.x), w, *self.grid(self.w)]

    def bias(self) -> str | None:
        return None if self.kernel.bias is None else self.graph.constant(self.kernel.bias)

    def qdq(self, op: str, axis: int, constant: bool = True, **attributes: Any) -> str:
        graph, kernel, y = self.graph, self.kernel, self.y
        if kernel.float_bias is not None:
            since("onnxruntime", "1.23" if self.w.per_channel else "1.21", f"fusing this {self.op} with a float bias")
        inputs = patterns.real_operands(graph, kernel, self.x, self.w, axis, constant)
        return graph.quantized(graph.node(op, *inputs, **attributes), y.scale, y.zero_point, y.dtype)

    def run(self, y: str) -> Outputs:
        """The kernels have no fused clamp, so a Clip of the codes follows."""
        kernel = self.kernel
        if kernel.relu or kernel.clamps:
            ends = as_codes(np.array([kernel.lowest, kernel.qmax], kernel.y.dtype), self.y.dtype)
            y = self.graph.node("Clip", y, *map(self.graph.constant, ends))
        kind = ", depthwise" * (kernel.depthwise and kernel.outputs == kernel.groups)
        self.call.using(f"{self.op}{kind}, {self.x.dtype} by {self.w.dtype}")
        return {"y": as_codes(run(self.call, self.graph, y, [self.op], kernel.threads), kernel.y.dtype)}


def qgemm(call: Call, alpha: float, beta: float, **arguments: Any) -> Outputs:
    if arguments["bias"] is not None or arguments["float_bias"] is not None:
        if call.variant == "optimized":
            supported_if(alpha == beta == 1, "the optimizer leaves a Gemm with a bias and a factor in float")
        supported_if(alpha == beta, "QGemm has one factor, for the product and the bias alike")
    return gemm(call, arguments, float(alpha), float(beta))
