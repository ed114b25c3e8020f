from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.formats import Quantizer
from qconform.adapters.frameworks.onnx_graph import Graph
from qconform.adapters.frameworks.openvino.compiled import run_graph


def quantize(call: Call, x: Array, **params: Any) -> Outputs:
    quantizer, graph = Quantizer(**params), Graph()
    y = graph.linear("QuantizeLinear", graph.fed(x.astype(quantizer.float_dtype)), x.shape, quantizer)
    if quantizer.dtype != quantizer.storage:  # NumPy lacks the type
        y = graph.cast(y, quantizer.storage)
    return {"y": run_graph(call, f"QuantizeLinear, per {quantizer.granularity}{quantizer.width}", graph, y)}


def dequantize(call: Call, x: Array, **params: Any) -> Outputs:
    quantizer, graph = Quantizer(**params), Graph()
    # A model cannot be fed the types that NumPy lacks, so those are stored in it, as weights are.
    codes = graph.fed(x) if quantizer.dtype == quantizer.storage else graph.constant(x, quantizer.dtype)
    y = graph.cast(graph.linear("DequantizeLinear", codes, x.shape, quantizer), "float32")
    return {"y": run_graph(call, f"DequantizeLinear, per {quantizer.granularity}{quantizer.width}", graph, y)}
