from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.onnxruntime.graph import Graph
from qconform.adapters.onnxruntime.quantize import parameters, require_whole_range
from qconform.adapters.onnxruntime.session import run


def fake_quantize(
    call: Call,
    x: Array,
    grad: Array,
    scale: Any,
    zero_point: Any,
    dtype: str,
    qmin: int,
    qmax: int,
    axis: int | None,
) -> Outputs:
    """The pair of nodes that a fake quantizer is exported as."""
    require_whole_range(dtype, qmin, qmax)
    call.using(f"QuantizeLinear, then DequantizeLinear, per {'tensor' if axis is None else 'channel'}")
    call.omit("dx", "an inference session computes no gradients")
    graph = Graph()
    grid = graph.grid(*parameters(x, scale, zero_point, axis), dtype)
    codes = graph.node("QuantizeLinear", graph.fed(x), *grid, axis=axis)
    return {"y": run(call, graph, graph.node("DequantizeLinear", codes, *grid, axis=axis))}
