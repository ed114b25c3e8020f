from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.arguments.formats import Quantizer
from qconform.adapters.frameworks.openvino.compiled import require_whole_range, run_graph
from qconform.adapters.graphs import patterns
from qconform.adapters.graphs.builder import Graph


def quantize(call: Call, x: Array, **params: Any) -> Outputs:
    quantizer, graph = Quantizer(**params), Graph()
    _require_translation(quantizer, x)
    require_whole_range(quantizer.whole_range)
    y = graph.linear("QuantizeLinear", graph.fed(x.astype(quantizer.float_dtype)), x.shape, quantizer)
    if quantizer.dtype != quantizer.storage:  # NumPy lacks the type
        y = graph.cast(y, quantizer.storage)
    return {"y": run_graph(call, f"QuantizeLinear, per {quantizer.granularity}{quantizer.width}", graph, y)}


def dequantize(call: Call, x: Array, **params: Any) -> Outputs:
    quantizer, graph = Quantizer(**params), Graph()
    _require_translation(quantizer, x)
    y = patterns.dequantizer(graph, x, quantizer)
    return {"y": run_graph(call, f"DequantizeLinear, per {quantizer.granularity}{quantizer.width}", graph, y)}


def _require_translation(quantizer: Quantizer, x: Array) -> None:
    supported_if(not quantizer.dtype.endswith("fnuz"), "OpenVINO has no fnuz types")
    if quantizer.axis is not None and quantizer.block_size is not None:
        supported_if(x.shape[quantizer.axis] % quantizer.block_size == 0, "its ONNX front end takes whole blocks only")


def fake_quantize(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    """The front end makes one FakeQuantize of this pair of nodes."""
    quantizer, graph = Quantizer(**params), Graph()
    require_whole_range(quantizer.whole_range)
    y = patterns.fake_quantizer(graph, x, quantizer)
    call.omit("dx", "OpenVINO computes no gradients")
    return {"y": run_graph(call, f"QuantizeLinear, then DequantizeLinear, per {quantizer.granularity}", graph, y)}


def qembedding(call: Call, ids: Array, w: Array, w_scale: Any, w_zero_point: Any, w_dtype: str) -> Outputs:
    graph = Graph()
    grid = graph.grid(per_channel(w_scale, len(w), "float32"), per_channel(w_zero_point, len(w), "int16"), w_dtype)
    table = graph.node("DequantizeLinear", graph.constant(w, w_dtype), *grid, axis=0)
    return {"y": run_graph(call, "Gather", graph, graph.node("Gather", table, graph.fed(ids)))}
