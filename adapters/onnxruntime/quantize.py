from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.onnxruntime.graph import Graph
from qconform.adapters.onnxruntime.session import run


def parameters(x: Array, scale: Any, zero_point: Any, axis: int | None) -> tuple[Array, Array]:
    """The scale and the zero point as scalars, or with one value a channel."""
    if axis is None:
        return np.reshape(scale, ()), np.reshape(zero_point, ())
    return per_channel(scale, x.shape[axis], "float32"), per_channel(zero_point, x.shape[axis], "int32")


def require_whole_range(dtype: str, qmin: int, qmax: int) -> None:
    limits = np.iinfo(dtype)
    supported_if((qmin, qmax) == (limits.min, limits.max), "QuantizeLinear always uses the type's whole range")


def quantize(
    call: Call, x: Array, scale: Any, zero_point: Any, dtype: str, qmin: int, qmax: int, axis: int | None
) -> Outputs:
    require_whole_range(dtype, qmin, qmax)
    call.using(f"QuantizeLinear, per {'tensor' if axis is None else 'channel'}")
    graph = Graph()
    return {"y": run(call, graph, graph.quantized(graph.fed(x), *parameters(x, scale, zero_point, axis), dtype, axis))}


def dequantize(
    call: Call, x: Array, scale: Any, zero_point: Any, dtype: str, qmin: int, qmax: int, axis: int | None
) -> Outputs:
    call.using(f"DequantizeLinear, per {'tensor' if axis is None else 'channel'}")
    graph = Graph()
    return {"y": run(call, graph, graph.dequantized(x, *parameters(x, scale, zero_point, axis), axis))}
