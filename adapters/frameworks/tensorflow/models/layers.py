"""tf_keras layers, built from given weights. They take their channels last."""

from __future__ import annotations

from typing import Any

import numpy as np
import tf_keras
from tf_keras import layers

from qconform.adapters.api import Array, supported_if
from qconform.adapters.arguments.layers import BatchNorm, Weighted


def channels_last(x: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(x, 1, -1))


def channels_first(x: Array) -> Array:
    return np.moveaxis(x, -1, 1)


def is_depthwise(layer: Weighted) -> bool:
    return layer.groups > 1 and layer.w.shape[1] == 1


def to_kernel(layer: Weighted) -> Array:
    """[in, out], HWIO, or for a depthwise convolution [height, width, in, multiplier]."""
    kernel = layer.w.T if layer.linear else layer.w.transpose(2, 3, 1, 0)
    return kernel.reshape(*kernel.shape[:2], layer.groups, -1) if is_depthwise(layer) else kernel


def from_kernel(kernel: Array, layer: Weighted) -> Array:
    return kernel.T if layer.linear else kernel.reshape(*kernel.shape[:2], -1, layer.outputs).transpose(3, 2, 0, 1)


def weighted(layer: Weighted, **options: Any) -> layers.Layer:
    """Without its padding, which Keras takes as a layer of its own."""
    common = {"use_bias": layer.bias is not None, "weights": [to_kernel(layer)], **options}
    if layer.bias is not None:
        common["weights"] = [to_kernel(layer), layer.bias]
    if layer.linear:
        return layers.Dense(layer.outputs, **common)
    supported_if(max(layer.stride) == 1 or max(layer.dilation) == 1, "Keras takes a stride or a dilation, not both")
    window = {"kernel_size": layer.w.shape[2:], "strides": layer.stride, "dilation_rate": layer.dilation}
    if is_depthwise(layer):
        supported_if(layer.stride[0] == layer.stride[1], "its depthwise convolution has one stride for both axes")
        return layers.DepthwiseConv2D(depth_multiplier=layer.outputs // layer.groups, **window, **common)
    return layers.Conv2D(layer.outputs, groups=layer.groups, **window, **common)


def batch_norm(norm: BatchNorm, **options: Any) -> layers.Layer:
    supported_if(norm.track_running_stats, "its batch norms always track running statistics")
    weights = [norm.gamma, norm.beta, norm.running_mean, norm.running_var]
    return layers.BatchNormalization(momentum=norm.momentum, epsilon=norm.eps, weights=weights, **options)


def block(layer: Weighted, norm: BatchNorm, shape: tuple[int, ...], *, relu: bool = False) -> tf_keras.Model:
    """The float layers, for a batch of this shape, channels last."""
    padding = [layers.ZeroPadding2D(layer.padding)] if any(layer.padding) else []
    start = layers.InputLayer(shape[1:], batch_size=shape[0])
    return tf_keras.Sequential([start, *padding, weighted(layer), batch_norm(norm), *[layers.ReLU()] * relu])
