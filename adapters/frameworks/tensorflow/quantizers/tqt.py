from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.drivers.learner import train
from qconform.adapters.frameworks.tensorflow.quantizers.learner import ComposedLearner
from qconform.adapters.frameworks.tensorflow.quantizers.lsq import differentiate, quotient, use_composed, with_gradients


def composed_tqt(x: tf.Tensor, log2_scale: tf.Tensor, qmin: int, qmax: int) -> tf.Tensor:
    scale = tf.pow(2.0, tf.grad_pass_through(tf.math.ceil)(log2_scale))
    steps = quotient(x, scale, lambda v: (tf.round(v) < qmin) | (tf.round(v) > qmax))
    return tf.clip_by_value(tf.grad_pass_through(tf.round)(steps), qmin, qmax) * scale


def tqt(call: Call, x: Array, grad: Array, log2_scale: Any, qmin: int, qmax: int, axis: int | None) -> Outputs:
    use_composed(call, "TQT")
    run = with_gradients(call, functools.partial(composed_tqt, qmin=qmin, qmax=qmax))
    return dict(zip(("y", "dx", "dlog2_scale"), differentiate(call, run, x, grad, axis, log2_scale), strict=True))


def tqt_training(
    call: Call,
    x: Array,
    grad: Array,
    log2_scale: float,
    qmin: int,
    qmax: int,
    learning_rate: float,
    reload_before: int | None,
) -> Outputs:
    use_composed(call, "TQT")
    forward = functools.partial(composed_tqt, qmin=qmin, qmax=qmax)
    learner = ComposedLearner(call, forward, {"log2_scale": log2_scale}, learning_rate)
    return train(learner, x, grad, 0, reload_before)
