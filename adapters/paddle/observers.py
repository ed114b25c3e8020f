from __future__ import annotations

from typing import Any

import numpy as np
import paddle
from paddle.nn.quant import quant_layers
from paddle.quantization import PerChannelAbsmaxQuantizer
from paddle.quantization.observers import AbsmaxObserver

from qconform.adapters.api import Array, Call, Outputs, supported_if, trajectory
from qconform.adapters.paddle import bit_length, get, put


def observe_minmax(call: Call, x: Array, axis: int | None, **scheme: Any) -> Outputs:
    bits = _bits(**scheme)
    if axis is not None:
        return _per_channel(call, x, axis % (x.ndim - 1), bits)
    call.using("paddle.quantization.observers.AbsmaxObserver")
    observer = AbsmaxObserver(quant_bits=bits)._instance(None)
    states = []
    for batch in x:
        observer(put(call, batch))
        states.append(_state(get(call, observer._max), get(call, observer.scales()), bits))
    return trajectory(states)


def _per_channel(call: Call, x: Array, axis: int, bits: int) -> Outputs:
    supported_if(axis < 2, "the channel axis follows from the layer: 0 for convolutions, 1 for linear layers")
    layer = paddle.nn.Linear(1, 1) if axis else paddle.nn.Conv2D(1, 1, 1)
    call.using("paddle.quantization.PerChannelAbsmaxQuantizer")
    quantizer = PerChannelAbsmaxQuantizer(quant_bits=bits)
    states = []
    for batch in x:
        tensor = put(call, batch)
        get(call, tensor)  # it answers in Python floats, so only its input can show the device
        quantizer.sample_data(layer, (tensor,))
        quantizer.cal_thresholds()
        states.append(_state(np.float32(quantizer.abs_max_vals[0]), np.float32(quantizer.thresholds[0]), bits))
    return trajectory(states)


def observe_ema(call: Call, x: Array, momentum: float, axis: int | None, **scheme: Any) -> Outputs:
    supported_if(axis is None, "its moving averages see the whole tensor")
    bits = _bits(**scheme)
    if call.variant == "qat":
        layer = quant_layers.FakeQuantMovingAverageAbsMax(moving_rate=momentum, quant_bits=bits)
    else:
        layer = quant_layers.MovingAverageAbsMaxScale(moving_rate=momentum)
    call.using(f"paddle.nn.quant.quant_layers.{type(layer).__name__}")
    states = []
    for batch in x:
        layer(put(call, batch))
        magnitude = get(call, layer._scale).reshape(())
        states.append(_state(magnitude, magnitude, bits))
    return trajectory(states)


def _bits(dtype: str, qmin: int, qmax: int, symmetric: bool) -> int:
    supported_if(symmetric, "its observers are all symmetric")
    return bit_length(qmin, qmax, narrow=qmin == -qmax)


def _state(magnitude: Any, threshold: Any, bits: int) -> Outputs:
    """Restate a tracked magnitude as a range, and a threshold as a step."""
    scale = np.asarray(threshold / np.float32(2 ** (bits - 1) - 1))
    return {"min": -magnitude, "max": magnitude, "scale": scale, "zero_point": np.zeros(scale.shape)}
