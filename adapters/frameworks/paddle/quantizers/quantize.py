"""A converted model's layers, which hold codes in the float type of the real values; and a training layer."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle
from paddle.nn.quant import format as converted
from paddle.nn.quant import quant_layers

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.arguments.formats import Quantizer
from qconform.adapters.frameworks.paddle import bit_length, get, put, threshold

#: The bits of the exponent and of the fraction.
_FLOAT8_BITS = {"float8_e4m3fn": (4, 3), "float8_e5m2": (5, 2)}


def linear_layer(name: str, x: Array, **params: Any) -> paddle.nn.Layer:
    """Build a LinearQuanter or a LinearDequanter."""
    quantizer = Quantizer(**params)
    axis = None if quantizer.axis is None else quantizer.axis % x.ndim
    scale, zero_point = map(np.atleast_1d, quantizer.parameters(x.shape))
    options: dict[str, Any] = {"quant_axis": axis}
    if quantizer.is_float8:
        supported_if(quantizer.dtype in _FLOAT8_BITS, f"it has no {quantizer.dtype}")
        supported_if(quantizer.saturate and quantizer.block_size is None, "its float8 saturates, and has no blocks")
        options["bit_length"] = _FLOAT8_BITS[quantizer.dtype]
    else:
        options["bit_length"] = bit_length(quantizer.qmin, quantizer.qmax, narrow=False)
        supported_if(axis is None or axis < 2, "its linear quantizers take channels on axis 0 or 1")
    if quantizer.block_size is not None:
        whole = x.ndim > 1 and axis == 0 and len(x) % quantizer.block_size == 0
        supported_if(whole, "its groups are whole blocks of rows")
        supported_if(not zero_point.any(), "with a zero point, it takes a scale for every element and no groups")
        options["group_size"] = quantizer.block_size
    layer = getattr(converted, name)(threshold(scale, quantizer.qmax), zero_point.astype(np.float32), **options)
    layer.eval()
    return layer


def quantize(call: Call, x: Array, **params: Any) -> Outputs:
    return _apply(call, "LinearQuanter", x, params)


def dequantize(call: Call, x: Array, **params: Any) -> Outputs:
    quantizer = Quantizer(**params)
    supported_if(quantizer.bits < 16 or not quantizer.is_half, "it takes codes in the type of y, which is too short")
    return _apply(call, "LinearDequanter", x.astype(np.float32), params)


def _apply(call: Call, name: str, x: Array, params: dict[str, Any]) -> Outputs:
    quantizer, layer = Quantizer(**params), linear_layer(name, x, **params)
    route = ", float8" if quantizer.is_float8 else ", in groups" if quantizer.block_size else ""
    call.using(f"paddle.nn.quant.format.{name}{route}")
    return {"y": get(call, layer(put(call, x).astype(quantizer.float_dtype)).astype("float32"))}


def fake_quantize(call: Call, x: Array, grad: Array, **grid: Any) -> Outputs:
    if call.variant == "qat":
        return _training_layer(call, x, grad, **grid)
    quanter, dequanter = (linear_layer(name, x, **grid) for name in ("LinearQuanter", "LinearDequanter"))
    call.using("paddle.nn.quant.format.LinearQuanter, then LinearDequanter")
    call.omit("dx", "the layers of a converted model have no gradient")
    return {"y": get(call, dequanter(quanter(put(call, x))))}


def _training_layer(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    """The moving-average layer in evaluation mode: the only one that quantizes with a stored threshold."""
    given = Quantizer(**params)
    supported_if(given.axis is None, "its per-channel layer takes no scales: it measures them on every call")
    supported_if(not np.any(given.zero_point), "its training layers have no zero point")
    layer = quant_layers.FakeQuantMovingAverageAbsMax(quant_bits=bit_length(given.qmin, given.qmax, narrow=True))
    layer._scale.set_value(threshold(per_channel(given.scale, 1, "float32"), given.qmax))
    layer.eval()
    source = put(call, x)
    source.stop_gradient = False
    call.using("paddle.nn.quant.quant_layers.FakeQuantMovingAverageAbsMax")
    y = layer(source)
    y.backward(put(call, grad))
    return {"y": get(call, y), "dx": get(call, source.grad)}
