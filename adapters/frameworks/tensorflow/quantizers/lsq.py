"""TensorFlow has no LSQ. Its nearest op learns a range; the composed variant builds LSQ from primitives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.training import Lsq, LsqTraining
from qconform.adapters.drivers.learner import train
from qconform.adapters.frameworks.tensorflow import bits_and_narrow, compiled, get, real_range, shaped
from qconform.adapters.frameworks.tensorflow.quantizers.learner import ComposedLearner


def use_composed(call: Call, name: str) -> None:
    supported_if(call.variant == "composed", f"TensorFlow has no {name}; tensorflow/composed builds one")
    call.using("tf.clip_by_value and a straight-through tf.round", native=False)


def scale_gradient(value: tf.Tensor, factor: float) -> tf.Tensor:
    return tf.custom_gradient(lambda same: (tf.identity(same), lambda grad: grad * factor))(value)


def quotient(x: tf.Tensor, scale: tf.Tensor, is_clipped: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
    """x / scale. What will be clipped takes no part in the gradient, where 0 times a huge value would be NaN."""
    plain = tf.stop_gradient(x / scale)
    return tf.where(is_clipped(plain), plain, tf.where(is_clipped(plain), 0.0, x) / scale)


def composed_lsq(
    x: tf.Tensor, scale: tf.Tensor, zero_point: Any, offset: Any, qmin: int, qmax: int, grad_scale: float
) -> tf.Tensor:
    """LSQ from primitives, with channels last. Every gradient is TensorFlow's own."""
    scale, zero_point, offset = (scale_gradient(value, grad_scale) for value in (scale, zero_point, offset))
    low, high = qmin - zero_point, qmax - zero_point
    steps = tf.clip_by_value(quotient(x - offset, scale, lambda v: (v < low) | (v > high)), low, high)
    return tf.grad_pass_through(tf.round)(steps) * scale + offset


def differentiate(
    call: Call, function: Callable[..., Any], x: Array, grad: Array, axis: int | None, *parameters: Any
) -> list[Array]:
    """Run a `with_gradients` function with channels last: y, dx, and the gradient of each parameter."""
    tensors = (array if axis is None else np.moveaxis(array, axis, -1) for array in (grad, x))
    y, dx, *rest = (get(call, out) for out in function(*tensors, *(shaped(x, value, axis) for value in parameters)))
    return [*(array if axis is None else np.moveaxis(array, -1, axis) for array in (y, dx)), *rest]


def with_gradients(call: Call, forward: Callable[..., tf.Tensor]) -> Callable[..., Any]:
    def forward_and_backward(grad: tf.Tensor, *arguments: tf.Tensor) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(arguments)
            y = forward(*arguments)
        return y, *tape.gradient(y, arguments, grad)

    return compiled(call, forward_and_backward)


def lsq(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    given = Lsq(**params)
    if call.variant == "composed":
        use_composed(call, "LSQ")
        run = with_gradients(
            call, functools.partial(composed_lsq, qmin=given.qmin, qmax=given.qmax, grad_scale=given.grad_scale)
        )
        results = differentiate(
            call, run, x, grad, given.axis, given.scale, given.zero_point, 0.0 if given.offset is None else given.offset
        )
        asked = {
            "y": True,
            "dx": True,
            "dscale": True,
            "dzero_point": given.learn_zero_point,
            "doffset": given.offset is not None,
        }
        return {name: result for name, result in zip(asked, results, strict=True) if asked[name]}

    supported_if(
        given.offset is None and not given.learn_zero_point, "its learned range has no offset or zero point to learn"
    )
    supported_if(given.grad_scale == 1, "its learned range has no gradient scale")
    name = "fake_quant_with_min_max_vars" + ("" if given.axis is None else "_per_channel")
    run = _learned_range(call.variant, call.device, name, **bits_and_narrow(given.qmin, given.qmax))
    call.using(f"tf.quantization.{name}, with a learned range")
    y, dx, dlow, dhigh = differentiate(
        call,
        run,
        x,
        grad,
        given.axis,
        *real_range(x, given.scale, given.zero_point, given.qmin, given.qmax, given.axis),
    )
    # Each end of the range is a fixed multiple of the scale.
    lowest, highest = (shaped(x, end - np.asarray(given.zero_point), given.axis) for end in (given.qmin, given.qmax))
    return {"y": y, "dx": dx, "dscale": np.asarray(dlow * lowest + dhigh * highest)}


@functools.cache
def _learned_range(variant: str, device: str, name: str, **options: Any) -> Callable[..., Any]:
    """Cached, so that XLA compiles once for all the cases that differ only in their values."""
    return with_gradients(Call(variant, device), functools.partial(getattr(tf.quantization, name), **options))


def lsq_training(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    given = LsqTraining(**params)
    use_composed(call, "LSQ module")
    supported_if(given.scale is not None, "nothing in TensorFlow starts a learned scale from data")
    start = {"scale": shaped(x[0], given.scale, given.axis)}
    if given.learn_offset:
        start["offset"] = shaped(x[0], 0, given.axis)
    sharing = x[0].size // start["scale"].size // (x.shape[1] if given.role == "activation" else 1)

    def forward(x: tf.Tensor, scale: tf.Tensor, offset: Any = 0.0) -> tf.Tensor:
        return composed_lsq(
            x, scale, float(given.zero_point), offset, given.qmin, given.qmax, 1 / math.sqrt(sharing * given.qmax)
        )

    channels = -1 if given.axis is None else 1 + given.axis % x[0].ndim
    x, grad = (np.moveaxis(array, channels, -1) for array in (x, grad))
    outputs = train(
        ComposedLearner(call, forward, start, given.learning_rate), x, grad, given.warmup, given.reload_before
    )
    return outputs | {name: np.moveaxis(outputs[name], -1, channels) for name in ("y", "dx")}
