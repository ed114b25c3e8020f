from __future__ import annotations

from typing import Any

import numpy as np
from paddle.nn.quant import quant_layers

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.frameworks.paddle import bit_length, get, put, threshold
from qconform.adapters.frameworks.paddle.quantize import linear_layer


def fake_quantize(call: Call, x: Array, grad: Array, **grid: Any) -> Outputs:
    if call.variant == "qat":
        return _training_layer(call, x, grad, **grid)
    quanter, dequanter = (linear_layer(name, x, **grid) for name in ("LinearQuanter", "LinearDequanter"))
    call.using("paddle.nn.quant.format.LinearQuanter, then LinearDequanter")
    call.omit("dx", "the layers of a converted model have no gradient")
    return {"y": get(call, dequanter(quanter(put(call, x))))}


def _training_layer(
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
    """The moving-average layer in evaluation mode: the only one that quantizes with a stored threshold."""
    supported_if(axis is None, "its per-channel layer takes no scales: it measures them on every call")
    supported_if(not np.any(zero_point), "its training layers have no zero point")
    layer = quant_layers.FakeQuantMovingAverageAbsMax(quant_bits=bit_length(qmin, qmax, narrow=True))
    layer._scale.set_value(threshold(per_channel(scale, 1, "float32"), qmax))
    layer.eval()
    source = put(call, x)
    source.stop_gradient = False
    call.using("paddle.nn.quant.quant_layers.FakeQuantMovingAverageAbsMax")
    y = layer(source)
    y.backward(put(call, grad))
    return {"y": get(call, y), "dx": get(call, source.grad)}
