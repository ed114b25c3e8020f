from __future__ import annotations

from typing import Any

import numpy as np
import paddle
from paddle.nn.quant import format as converted

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.paddle import bit_length, get, put, threshold


def linear_layer(
    name: str, x: Array, scale: Any, zero_point: Any, dtype: str, qmin: int, qmax: int, axis: int | None
) -> paddle.nn.Layer:
    """Build a LinearQuanter or a LinearDequanter."""
    bits = bit_length(qmin, qmax, narrow=False)
    supported_if(axis is None or axis % x.ndim < 2, "its linear quantizers take channels on axis 0 or 1")
    channels = 1 if axis is None else x.shape[axis]
    layer = getattr(converted, name)(
        threshold(per_channel(scale, channels, "float32"), qmax),
        zero_point=per_channel(zero_point, channels, "float32"),
        quant_axis=None if axis is None else axis % x.ndim,
        bit_length=bits,
    )
    layer.eval()
    return layer


def quantize(call: Call, x: Array, **grid: Any) -> Outputs:
    layer = linear_layer("LinearQuanter", x, **grid)
    call.using("paddle.nn.quant.format.LinearQuanter")
    return {"y": get(call, layer(put(call, x)))}


def dequantize(call: Call, x: Array, **grid: Any) -> Outputs:
    layer = linear_layer("LinearDequanter", x, **grid)
    call.using("paddle.nn.quant.format.LinearDequanter")
    return {"y": get(call, layer(put(call, x.astype(np.float32))))}
