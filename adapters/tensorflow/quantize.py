from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.tensorflow import compiled, get, real_range, shaped

#: The uniform ops take signed types only, so unsigned codes travel as qint32 with their own range.
_STORAGE = {"int8": (tf.qint8, np.int8), "uint8": (tf.qint32, np.int32)}


def quantize(call: Call, x: Array, dtype: str, **grid: Any) -> Outputs:
    quantized, plain = _STORAGE[dtype]
    if call.variant != "scaled":
        return {"y": _uniform(call, "UniformQuantize", x, quantized, **grid).view(plain)}
    ends, options = _scaled(call, x, **grid)
    call.using("tf.quantization.quantize, SCALED")
    codes = tf.quantization.quantize(x, *ends, quantized, ensure_minimum_range=0.0, **options).output
    return {"y": get(call, codes).view(plain)}


def dequantize(call: Call, x: Array, dtype: str, **grid: Any) -> Outputs:
    quantized, plain = _STORAGE[dtype]
    codes = tf.constant(x.astype(plain), quantized)
    if call.variant != "scaled":
        return {"y": _uniform(call, "UniformDequantize", codes, tf.float32, **grid)}
    ends, options = _scaled(call, x, **grid)
    call.using("tf.quantization.dequantize, SCALED")
    return {"y": get(call, tf.quantization.dequantize(codes, *ends, **options))}


def _uniform(
    call: Call,
    name: str,
    x: Any,
    result: tf.DType,
    scale: Any,
    zero_point: Any,
    qmin: int,
    qmax: int,
    axis: int | None,
) -> Array:
    supported_if(call.device == "cpu" or call.variant == "xla", "the uniform ops have CPU and XLA kernels only")
    call.using(f"tf.raw_ops.{name}, per {'tensor' if axis is None else 'channel'}")
    run = _uniform_op(call.variant, call.device, name, result, qmin, qmax, -1 if axis is None else axis % x.ndim)
    return get(call, run(x, shaped(x, scale, axis), shaped(x, zero_point, axis, "int32")))


@functools.cache
def _uniform_op(
    variant: str, device: str, name: str, result: tf.DType, qmin: int, qmax: int, axis: int
) -> Callable[..., Any]:
    def apply(values: tf.Tensor, scales: tf.Tensor, zero_points: tf.Tensor) -> tf.Tensor:
        return getattr(tf.raw_ops, name)(
            input=values,
            scales=scales,
            zero_points=zero_points,
            Tout=result,
            quantization_min_val=qmin,
            quantization_max_val=qmax,
            quantization_axis=axis,
        )

    return compiled(Call(variant, device), apply)


def _scaled(
    call: Call, x: Array, scale: Any, zero_point: Any, qmin: int, qmax: int, axis: int | None
) -> tuple[tuple[Array, Array], dict[str, Any]]:
    supported_if(call.device == "cpu", "quantize and dequantize have CPU kernels only")
    supported_if(not np.any(zero_point), "SCALED mode has no zero point")
    supported_if(qmax == 127 and qmin <= -127, "SCALED mode spreads a signed range over all of qint8")
    options = {
        "mode": "SCALED",
        "narrow_range": qmin == -127,
        "axis": None if axis is None else axis % x.ndim,
    }
    return real_range(x, scale, zero_point, qmin, qmax, axis), options
