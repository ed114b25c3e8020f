from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.formats import Quantizer
from qconform.adapters.drivers.releases import since
from qconform.adapters.frameworks.onnxruntime.session import Session, run
from qconform.adapters.graphs import patterns
from qconform.adapters.graphs.builder import Graph


def quantize(call: Call, x: Array, **params: Any) -> Outputs:
    quantizer, graph = Quantizer(**params), Graph()
    _require_kernel(call, quantizer)
    y = graph.linear("QuantizeLinear", graph.fed(x.astype(quantizer.float_dtype)), x.shape, quantizer)
    call.using(f"QuantizeLinear, per {quantizer.granularity}{quantizer.width}{_half(quantizer)}")
    session = Session(call, graph, [y])
    session.require(["QuantizeLinear"])
    return {"y": session.run_narrow(quantizer.bits)[0].astype(quantizer.storage)}


def dequantize(call: Call, x: Array, **params: Any) -> Outputs:
    quantizer, graph = Quantizer(**params), Graph()
    _require_kernel(call, quantizer)
    y = patterns.dequantizer(graph, x, quantizer)
    call.using(f"DequantizeLinear, per {quantizer.granularity}{quantizer.width}{_half(quantizer)}")
    return {"y": run(call, graph, y).astype("float32")}


def _half(quantizer: Quantizer) -> str:
    return ", float16" if quantizer.is_half else ""


def _require_kernel(call: Call, quantizer: Quantizer) -> None:
    supported_if(quantizer.float_dtype != "bfloat16", "its quantizers have kernels for float32 and float16 only")
    if quantizer.bits == 4 or quantizer.block_size is not None:
        since("onnxruntime", "1.19", "a quantizer of 4 bits or of blocks")
    if call.device == "cuda":
        supported_if(quantizer.bits != 16, "the CUDA provider has no kernels for 16-bit codes")
        supported_if(not quantizer.dtype.endswith("fnuz"), "the CUDA provider has no kernels for the fnuz types")
        blocked = quantizer.block_size is not None
        supported_if(quantizer.bits == 4 or not blocked, "the CUDA provider has blocks for 4-bit codes only")


def fake_quantize(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    quantizer, graph = Quantizer(**params), Graph()
    y = patterns.fake_quantizer(graph, x, quantizer)
    call.using(f"QuantizeLinear, then DequantizeLinear, per {quantizer.granularity}")
    call.omit("dx", "an inference session computes no gradients")
    return {"y": run(call, graph, y)}
