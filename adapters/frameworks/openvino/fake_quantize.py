from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.formats import Quantizer
from qconform.adapters.frameworks.onnx_graph import Graph
from qconform.adapters.frameworks.openvino.compiled import run_graph


def fake_quantize(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    """The front end makes one FakeQuantize of this pair of nodes."""
    quantizer, graph = Quantizer(**params), Graph()
    codes = graph.linear("QuantizeLinear", graph.fed(x), x.shape, quantizer)
    y = graph.linear("DequantizeLinear", codes, x.shape, quantizer)
    call.omit("dx", "OpenVINO computes no gradients")
    return {"y": run_graph(call, f"QuantizeLinear, then DequantizeLinear, per {quantizer.granularity}", graph, y)}
