"""torch's modules, built from given weights."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import nn

from qconform.adapters.arguments.layers import BatchNorm, Weighted


def weighted(layer: Weighted) -> nn.Module:
    kind, window = (nn.Linear, {}) if layer.linear else (nn.Conv2d, layer.window)
    module = kind(layer.inputs, layer.outputs, bias=layer.bias is not None, **window)
    return _filled(module, weight=layer.w, bias=layer.bias)


def batch_norm(norm: BatchNorm, *, linear: bool) -> nn.Module:
    kind = nn.BatchNorm1d if linear else nn.BatchNorm2d
    module = kind(len(norm.gamma), norm.eps, 1 - norm.momentum, track_running_stats=norm.track_running_stats)
    return _filled(
        module, weight=norm.gamma, bias=norm.beta, running_mean=norm.running_mean, running_var=norm.running_var
    )


def block(layer: Weighted, norm: BatchNorm, *, relu: bool = False) -> nn.Sequential:
    """The float layers, named 0, 1 and 2."""
    return nn.Sequential(weighted(layer), batch_norm(norm, linear=layer.linear), *[nn.ReLU()] * relu)


def _filled(module: nn.Module, **tensors: Any) -> nn.Module:
    for name, values in tensors.items():
        if getattr(module, name) is not None:
            getattr(module, name).data.copy_(torch.from_numpy(values))
    return module


def weight_quantizer(library: Any, scale: Any, bits: int) -> dict[str, Any]:
    """The settings of `library.FakeQuantize` for a narrow symmetric grid with one scale, or one an output."""
    qmax = 2 ** (bits - 1) - 1
    if np.ndim(scale):
        scheme = {"observer": library.PerChannelMinMaxObserver, "qscheme": torch.per_channel_symmetric, "ch_axis": 0}
    else:
        scheme = {"observer": library.MinMaxObserver, "qscheme": torch.per_tensor_symmetric}
    return {**scheme, "quant_min": -qmax, "quant_max": qmax}


def fix_scale(quantizer: nn.Module, scale: Any) -> None:
    """Stop a fake quantizer's observer and give it this scale, or switch it off if there is none."""
    quantizer.disable_observer()
    quantizer.enable_fake_quant(scale is not None)
    if scale is not None:
        quantizer.scale = quantizer.scale.new_tensor(np.ravel(scale))
        quantizer.zero_point = quantizer.zero_point.new_zeros(quantizer.scale.shape)
