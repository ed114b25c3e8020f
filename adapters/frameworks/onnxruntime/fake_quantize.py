from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.formats import Quantizer
from qconform.adapters.frameworks.onnx_graph import Graph
from qconform.adapters.frameworks.onnxruntime.session import run


def fake_quantize(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    """The pair of nodes that a fake quantizer is exported as."""
    quantizer, graph = Quantizer(**params), Graph()
    codes = graph.linear("QuantizeLinear", graph.fed(x), x.shape, quantizer)
    y = graph.linear("DequantizeLinear", codes, x.shape, quantizer)
    call.using(f"QuantizeLinear, then DequantizeLinear, per {quantizer.granularity}")
    call.omit("dx", "an inference session computes no gradients")
    return {"y": run(call, graph, y)}
