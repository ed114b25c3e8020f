"""Paddle's layers, built from given weights."""

from __future__ import annotations

import numpy as np
from paddle import nn

from qconform.adapters.api import Array
from qconform.adapters.arguments.layers import BatchNorm, Weighted


def swap_if_linear(weights: Array) -> Array:
    """Between [out, in] and Paddle's [in, out]. Convolutions are OIHW in both."""
    return np.ascontiguousarray(weights.T) if weights.ndim == 2 else weights


def weighted(layer: Weighted) -> nn.Layer:
    kind, window = (nn.Linear, {}) if layer.linear else (nn.Conv2D, layer.window)
    module = kind(layer.inputs, layer.outputs, bias_attr=False if layer.bias is None else None, **window)
    return _filled(module, weight=swap_if_linear(layer.w), bias=layer.bias)


def batch_norm(norm: BatchNorm, *, linear: bool) -> nn.Layer:
    module = (nn.BatchNorm1D if linear else nn.BatchNorm2D)(len(norm.gamma), norm.momentum, norm.eps)
    return _filled(module, weight=norm.gamma, bias=norm.beta, _mean=norm.running_mean, _variance=norm.running_var)


def block(layer: Weighted, norm: BatchNorm, *, relu: bool = False) -> nn.Sequential:
    """The float layers, named 0, 1 and 2."""
    return nn.Sequential(weighted(layer), batch_norm(norm, linear=layer.linear), *[nn.ReLU()] * relu)


def _filled(module: nn.Layer, **tensors: Array | None) -> nn.Layer:
    for name, values in tensors.items():
        if values is not None:
            getattr(module, name).set_value(values)
    return module
