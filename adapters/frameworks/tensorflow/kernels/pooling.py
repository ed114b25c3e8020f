from __future__ import annotations

from typing import Any

import tensorflow as tf

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import (
    by_pooling,
    input_of,
    output_of,
    padding_word,
    restored,
    same_grid,
    stored,
)
from qconform.adapters.frameworks.tensorflow import get, on_device, real_range

_TYPES = {"int8": tf.qint8, "uint8": tf.quint8}


def _pool(call: Call, name: str, x: Array, params: dict[str, Any]) -> Outputs:
    supported_if(call.device == "cpu", f"{name} has a CPU kernel only")
    source, y, padding = input_of(x, params), output_of(params), padding_word(x, params)
    supported_if(same_grid(source, y) and y.unclamped, "pooling keeps the input's grid, and has no fused clamp")
    low, high = real_range(x, y.scale, y.zero_point, y.qmin, y.qmax, None)
    call.using(f"tf.raw_ops.{name}")
    with on_device(call):
        pooled = getattr(tf.raw_ops, name)(
            input=tf.constant(stored(x, "channels_last"), _TYPES[y.dtype]),
            min_input=low,
            max_input=high,
            ksize=[1, *params["kernel"], 1],
            strides=[1, *params["stride"], 1],
            padding=padding,
        )
    return {"y": restored(get(call, pooled.output).view(y.dtype), "channels_last")}


def qavg_pool2d(call: Call, x: Array, **params: Any) -> Outputs:
    return _pool(call, "QuantizedAvgPool", x, params)


def qmax_pool2d(call: Call, x: Array, dilation: list[int], **params: Any) -> Outputs:
    supported_if(dilation == [1, 1], "pooling has no dilation")
    return _pool(call, "QuantizedMaxPool", x, params)


def qmean(call: Call, x: Array, **params: Any) -> Outputs:
    return by_pooling(qavg_pool2d, call, x, **params)
