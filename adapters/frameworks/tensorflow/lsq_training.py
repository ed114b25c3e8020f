from __future__ import annotations

import math
from typing import Any

import numpy as np
import tensorflow as tf

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.drivers.learner import train
from qconform.adapters.frameworks.tensorflow import shaped
from qconform.adapters.frameworks.tensorflow.learner import ComposedLearner
from qconform.adapters.frameworks.tensorflow.lsq import composed_lsq, use_composed


def lsq_training(
    call: Call,
    x: Array,
    grad: Array,
    role: str,
    qmin: int,
    qmax: int,
    learning_rate: float,
    scale: Any,
    zero_point: int,
    axis: int | None,
    learn_offset: bool,
    warmup: int,
    warmup_momentum: float,
    reload_before: int | None,
) -> Outputs:
    use_composed(call, "LSQ module")
    supported_if(scale is not None, "nothing in TensorFlow starts a learned step from data")
    start = {"scale": shaped(x[0], scale, axis)}
    if learn_offset:
        start["offset"] = shaped(x[0], 0, axis)
    sharing = x[0].size // start["scale"].size // (x.shape[1] if role == "activation" else 1)

    def forward(x: tf.Tensor, scale: tf.Tensor, offset: Any = 0.0) -> tf.Tensor:
        return composed_lsq(x, scale, float(zero_point), offset, qmin, qmax, 1 / math.sqrt(sharing * qmax))

    channels = -1 if axis is None else 1 + axis % x[0].ndim
    x, grad = (np.moveaxis(array, channels, -1) for array in (x, grad))
    outputs = train(ComposedLearner(call, forward, start, learning_rate), x, grad, warmup, reload_before)
    return outputs | {name: np.moveaxis(outputs[name], -1, channels) for name in ("y", "dx")}
