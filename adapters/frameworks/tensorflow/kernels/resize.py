from __future__ import annotations

from typing import Any

import tensorflow as tf

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.resize import TENSORFLOW_METHODS, require_same_grid, require_size_alone, setting_for
from qconform.adapters.arguments.unweighted import output_of, restored, stored
from qconform.adapters.frameworks.tensorflow import get, on_device, real_range


def qresize(call: Call, x: Array, **params: Any) -> Outputs:
    supported_if(call.device == "cpu", "it resizes integers on the CPU only")
    y, (corners, centres) = output_of(params, ["int16"]), setting_for(params, TENSORFLOW_METHODS)
    require_same_grid(x, y, params)
    require_size_alone(x, params)
    settings = {"size": params["size"], "align_corners": corners, "half_pixel_centers": centres}
    codes = stored(x, "channels_last")
    with on_device(call):
        if params["mode"] == "nearest":
            call.using("tf.raw_ops.ResizeNearestNeighbor")
            resized = tf.raw_ops.ResizeNearestNeighbor(images=codes, **settings)
        else:
            supported_if(y.dtype == "uint8", "QuantizedResizeBilinear takes no int8 or int16")
            low, high = real_range(x, y.scale, y.zero_point, y.qmin, y.qmax, None)
            call.using("tf.raw_ops.QuantizedResizeBilinear")
            images = tf.constant(codes, tf.quint8)
            resized = tf.raw_ops.QuantizedResizeBilinear(images=images, min=low, max=high, **settings).resized_images
    return {"y": restored(get(call, resized).view(y.dtype), "channels_last")}
