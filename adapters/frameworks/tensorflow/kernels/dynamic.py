from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.arguments.dynamic import DynamicLinear
from qconform.adapters.frameworks.tensorflow import compiled, get


def dynamic_linear(call: Call, x: Array, **arguments: Any) -> Outputs:
    given = DynamicLinear(**arguments)
    supported_if(call.device == "cpu", "UniformQuantizedDotHybrid has a CPU kernel only")
    supported_if(not given.reduce_range, "the input always gets 8 bits")
    whole = np.size(given.w_scale) == np.size(given.w_zero_point) == 1
    grid = [
        np.asarray(values, dtype).reshape(()) if whole else per_channel(values, len(given.w), dtype)
        for values, dtype in ((given.w_scale, "float32"), (given.w_zero_point, "int32"))
    ]

    def layer(rows: tf.Tensor, codes: tf.Tensor, scale: tf.Tensor, zero_point: tf.Tensor) -> tf.Tensor:
        y = tf.raw_ops.UniformQuantizedDotHybrid(
            lhs=rows,
            rhs=tf.bitcast(codes, tf.qint8),
            rhs_scales=scale,
            rhs_zero_points=zero_point,
            Tout=tf.float32,
            rhs_quantization_axis=-1 if whole else 1,
            rhs_quantization_min_val=-128,
            rhs_quantization_max_val=127,
        )
        y = y if given.bias is None else tf.nn.bias_add(y, given.bias)
        return tf.nn.relu(y) if given.relu else y

    call.using("tf.raw_ops.UniformQuantizedDotHybrid")
    y = compiled(call, layer)(x.reshape(-1, x.shape[-1]), given.w.T, *grid)
    return {"y": get(call, y).reshape(*x.shape[:-1], len(given.w))}
