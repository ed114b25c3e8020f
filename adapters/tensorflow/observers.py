"""tfmot's quantizers. They keep a range and no scale, so the grid is read off the op that they quantize with."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from qconform.adapters.api import Array, Call, Outputs, needs, supported_if, trajectory
from qconform.adapters.tensorflow import bits_and_narrow, compiled, get, on_device

needs("tensorflow_model_optimization")

import tf_keras  # noqa: E402
from tensorflow_model_optimization.python.core.quantization.keras import quant_ops, quantizers  # noqa: E402

#: The only momentum that the public class offers.
_PUBLIC_MOMENTUM = 0.999


def observe_minmax(call: Call, x: Array, **scheme: Any) -> Outputs:
    return _observe(call, x, "AllValuesQuantizer", None, **scheme)


def observe_ema(call: Call, x: Array, momentum: float, **scheme: Any) -> Outputs:
    return _observe(call, x, "MovingAverageQuantizer", momentum, **scheme)


def _observe(
    call: Call,
    x: Array,
    name: str,
    momentum: float | None,
    dtype: str,
    qmin: int,
    qmax: int,
    symmetric: bool,
    axis: int | None,
) -> Outputs:
    settings = {**bits_and_narrow(qmin, qmax), "symmetric": symmetric}
    if axis is not None:
        supported_if(x.ndim - 1 in (1, 2, 4), "its per-axis quantizers take tensors of rank 1, 2 or 4")
        x = np.moveaxis(x, 1 + axis % (x.ndim - 1), -1)
    quantizer = getattr(quantizers, name)(per_axis=axis is not None, **settings)
    with on_device(call):
        weights = quantizer.build(tf.TensorShape(x.shape[1:]), "x", tf_keras.layers.Layer())

    train: Callable[..., tf.Tensor] = functools.partial(quantizer, training=True, weights=weights)
    api = f"tfmot.quantization.keras.quantizers.{name}"
    if momentum not in (None, _PUBLIC_MOMENTUM):
        api = "tfmot quant_ops.MovingAvgQuantize"
        train = functools.partial(
            quant_ops.MovingAvgQuantize,
            **weights,
            ema_decay=momentum,
            per_channel=axis is not None,
            **settings,
        )
    call.using(f"{api}, {'symmetric' if symmetric else 'affine'}")

    def step(batch: tf.Tensor, beyond: tf.Tensor) -> Any:
        train(batch)
        ends = quantizer(beyond, training=False, weights=weights)
        return tf.identity(weights["min_var"]), tf.identity(weights["max_var"]), ends

    run = compiled(call, step)
    beyond = np.multiply.outer([-np.inf, np.inf], np.ones(weights["min_var"].shape)).astype(np.float32)
    return trajectory([_state(qmin, qmax, *(get(call, t) for t in run(batch, beyond))) for batch in x])


def _state(qmin: int, qmax: int, low: Array, high: Array, ends: Array) -> Outputs:
    """Restate the real values of the lowest and the highest code as a scale and a zero point."""
    with np.errstate(all="ignore"):
        first, last = ends.astype(np.float64)
        scale = (last - first) / (qmax - qmin)
        return {"min": low, "max": high, "scale": scale, "zero_point": qmin - np.rint(first / scale)}
