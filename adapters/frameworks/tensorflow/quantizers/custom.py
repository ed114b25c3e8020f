"""The quantizers that tfmot lacks, and how to read any quantizer's settings and grid."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_model_optimization.python.core.quantization.keras import quant_ops, quantizers

from qconform.adapters.api import Outputs
from qconform.adapters.arguments.models import grid, scheme
from qconform.adapters.drivers.streams import BEYOND, forward_grid
from qconform.adapters.frameworks.tensorflow.quantizers.lsq import composed_lsq

#: The only one that the public moving average offers.
MOMENTUM = 0.999


class AnyMomentum(quantizers.MovingAverageQuantizer):  # type: ignore[misc]
    """The public class, but for passing a momentum to the function that it calls."""

    def __init__(self, momentum: float, **settings: Any) -> None:
        super().__init__(**settings)
        self.momentum = momentum

    def __call__(self, inputs: tf.Tensor, training: bool, weights: dict[str, Any]) -> Any:
        settings = {name: getattr(self, name) for name in ("num_bits", "narrow_range", "symmetric")}
        return quant_ops.MovingAvgQuantize(
            inputs, **weights, ema_decay=self.momentum, per_channel=self.per_axis, is_training=training, **settings
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "momentum": self.momentum}


class Learned(quantizers.Quantizer):  # type: ignore[misc]
    """LSQ, with a first scale of 2 mean|x| / sqrt(qmax). Weights have `channels`, and a scale for each."""

    symmetric = True

    def __init__(self, num_bits: int, channels: int = 0) -> None:
        self.num_bits, self.channels, self.narrow_range = num_bits, channels, channels > 0

    def build(self, tensor_shape: Any, name: str, layer: Any) -> dict[str, tf.Variable]:
        """`used` is the scale of the last pass, which the optimizer has not moved. It is 0 before the first."""
        shape = (self.channels,) if self.channels else ()
        return {
            part: layer.add_weight(f"{name}_{part}", shape, initializer="zeros", trainable=part == "scale")
            for part in ("scale", "used")
        }

    def __call__(self, inputs: tf.Tensor, training: bool, weights: dict[str, Any]) -> Any:
        (qmin, qmax), scale, used = _codes(self), weights["scale"], weights["used"]
        rows = tf.reshape(inputs, (-1, self.channels)) if self.channels else inputs
        if training:
            first = 2 * tf.reduce_mean(tf.abs(rows), 0 if self.channels else None) / math.sqrt(qmax)
            scale.assign(tf.where(used == 0, first, scale))
        used.assign(scale)
        sharing = rows.shape[0] if self.channels else math.prod(inputs.shape[1:])
        y = composed_lsq(rows, tf.identity(scale), 0.0, 0.0, qmin, qmax, 1 / math.sqrt(sharing * qmax))
        return tf.reshape(y, inputs.shape) if self.channels else y

    def get_config(self) -> dict[str, Any]:
        return {"num_bits": self.num_bits, "channels": self.channels}


def _codes(quantizer: Any) -> tuple[int, int]:
    """A range has no signedness. These are the codes that the converter gives it."""
    half = 2 ** (quantizer.num_bits - 1)
    return quantizer.narrow_range - half, half - 1


def describe_quantizer(place: str, quantizer: Any, variables: dict[str, Any], channels: int = 0) -> Outputs:
    """Its scheme and its grid. It keeps a range and no scale, so the grid is read off the op that it quantizes with."""
    codes, ranges = _codes(quantizer), next(iter(variables.values())).shape
    if isinstance(quantizer, Learned):
        tracking, scale, zero_point = "learned", variables["used"].numpy(), np.zeros(ranges)
    else:
        tracking = "minmax" if isinstance(quantizer, quantizers.AllValuesQuantizer) else "ema"
        beyond = tf.constant(np.multiply.outer(BEYOND, np.ones(ranges, np.float32)))
        scale, zero_point = forward_grid(quantizer(beyond, False, weights=variables).numpy(), *codes).values()
    averages = isinstance(quantizer, quantizers.MovingAverageQuantizer)
    described = scheme(
        *codes,
        symmetric=quantizer.symmetric,
        per_channel=tuple(ranges) == (channels,),
        tracking=tracking,
        momentum=getattr(quantizer, "momentum", MOMENTUM) if averages else 0.0,
    )
    if channels:  # a depthwise kernel's ranges run along its multiplier, and repeat for each input channel
        scale, zero_point = np.resize(scale, channels), np.resize(zero_point, channels)
    return {f"{place}_scheme": described, **grid(place, scale, zero_point, channels)}
