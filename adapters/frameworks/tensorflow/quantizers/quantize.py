from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.formats import Quantizer
from qconform.adapters.frameworks.tensorflow import compiled, get, real_range, require_uniform_kernels, uniform_type

_SCALED_STORAGE = {"int8": (tf.qint8, np.int8), "int16": (tf.qint16, np.int16)}


def quantize(call: Call, x: Array, **params: Any) -> Outputs:
    quantizer = Quantizer(**params)
    quantized, plain = _storage(call, quantizer)
    if call.variant != "scaled":
        return {"y": _uniform(call, "UniformQuantize", x, quantized, quantizer).view(plain)}
    ends, options = _scaled(call, x, quantizer)
    call.using("tf.quantization.quantize, SCALED")
    codes = tf.quantization.quantize(x, *ends, quantized, ensure_minimum_range=0.0, **options).output
    return {"y": get(call, codes).view(plain)}


def dequantize(call: Call, x: Array, **params: Any) -> Outputs:
    quantizer = Quantizer(**params)
    quantized, plain = _storage(call, quantizer)
    codes = tf.constant(x.astype(plain), quantized)
    if call.variant != "scaled":
        return {"y": _uniform(call, "UniformDequantize", codes, tf.float32, quantizer)}
    ends, options = _scaled(call, x, quantizer)
    call.using("tf.quantization.dequantize, SCALED")
    return {"y": get(call, tf.quantization.dequantize(codes, *ends, **options))}


def _storage(call: Call, quantizer: Quantizer) -> tuple[tf.DType, Any]:
    supported_if(not quantizer.is_float8, "it has casts to float8, but no quantizer")
    supported_if(not quantizer.is_half, "these ops convert from and to float32 only")
    supported_if(quantizer.block_size is None, "it has one scale a tensor or a channel")
    if call.variant != "scaled":
        return uniform_type(quantizer.dtype)
    supported_if(not np.any(quantizer.zero_point), "SCALED mode has no zero point")
    implemented_if(quantizer.dtype not in ("uint8", "uint16"), "use the unsigned types of SCALED mode")
    top = 2 ** (quantizer.bits - 1) - 1
    signed = quantizer.dtype in _SCALED_STORAGE and quantizer.qmax == top and quantizer.qmin <= -top
    supported_if(signed, "SCALED mode spreads a signed range over all of qint8 or qint16")
    return _SCALED_STORAGE[quantizer.dtype]


def _uniform(call: Call, name: str, x: Any, result: tf.DType, quantizer: Quantizer) -> Array:
    require_uniform_kernels(call)
    call.using(f"tf.raw_ops.{name}, per {quantizer.granularity}")
    axis = -1 if quantizer.axis is None else quantizer.axis % x.ndim
    run = _uniform_op(call.variant, call.device, name, result, quantizer.qmin, quantizer.qmax, axis)
    return get(call, run(x, *quantizer.parameters(tuple(x.shape))))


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


def _scaled(call: Call, x: Array, quantizer: Quantizer) -> tuple[tuple[Array, Array], dict[str, Any]]:
    supported_if(call.device == "cpu", "quantize and dequantize have CPU kernels only")
    qmin, qmax, axis = quantizer.qmin, quantizer.qmax, quantizer.axis
    options = {"mode": "SCALED", "narrow_range": qmin == -qmax, "axis": None if axis is None else axis % x.ndim}
    return real_range(x, quantizer.scale, 0, qmin, qmax, axis), options
