from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.tensorflow.lsq import COMPOSED, differentiate, with_gradients


def composed_tqt(x: tf.Tensor, log2_scale: tf.Tensor, qmin: int, qmax: int) -> tf.Tensor:
    scale = tf.pow(2.0, tf.grad_pass_through(tf.math.ceil)(log2_scale))
    return tf.clip_by_value(tf.grad_pass_through(tf.round)(x / scale), qmin, qmax) * scale


def tqt(call: Call, x: Array, grad: Array, log2_scale: Any, qmin: int, qmax: int, axis: int | None) -> Outputs:
    supported_if(call.variant == "composed", "TensorFlow has no TQT; tensorflow/composed builds one")
    call.using(COMPOSED, native=False)
    run = with_gradients(call, functools.partial(composed_tqt, qmin=qmin, qmax=qmax))
    return dict(zip(("y", "dx", "dlog2_scale"), differentiate(call, run, x, grad, axis, log2_scale), strict=True))
