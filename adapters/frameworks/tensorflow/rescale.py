from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import input_of, output_of
from qconform.adapters.frameworks.tensorflow import compiled, get


def requantize(call: Call, x: Array, **params: Any) -> Outputs:
    supported_if(call.device == "cpu" or call.variant == "xla", "the uniform ops have CPU and XLA kernels only")
    source, y = input_of(x, params), output_of(params)
    supported_if(x.dtype == "int8" and y.dtype == "int8", "the uniform ops take signed types only")
    grids = [value for grid in (source, y) for value in (np.float32(grid.scale), np.int32(grid.zero_point))]
    call.using("tf.raw_ops.UniformRequantize")
    run = _requantizer(call.variant, call.device, y.qmin, y.qmax)
    return {"y": get(call, run(tf.constant(x, tf.qint8), *grids)).view(np.int8)}


@functools.cache
def _requantizer(variant: str, device: str, qmin: int, qmax: int) -> Callable[..., Any]:
    def apply(x: tf.Tensor, *grids: tf.Tensor) -> tf.Tensor:
        names = "input_scales", "input_zero_points", "output_scales", "output_zero_points"
        return tf.raw_ops.UniformRequantize(
            input=x,
            **dict(zip(names, grids, strict=True)),
            Tout=tf.qint8,
            input_quantization_min_val=-128,
            input_quantization_max_val=127,
            output_quantization_min_val=qmin,
            output_quantization_max_val=qmax,
        )

    return compiled(Call(variant, device), apply)
