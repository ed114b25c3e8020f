"""MegEngine's modules, built from given weights."""

from __future__ import annotations

from functools import partial
from typing import Any

import megengine
import megengine.module as M
from megengine.quantization import FakeQuantize, PassiveObserver, QConfig, QuantMode, create_qparams

from qconform.adapters.api import Array, Call, broadcastable
from qconform.adapters.arguments.layers import BatchNorm, Weighted
from qconform.adapters.frameworks.megengine import code_type, put


def weighted(layer: Weighted) -> M.Module:
    kind, window = (M.Linear, {}) if layer.linear else (M.Conv2d, layer.window)
    module = kind(layer.inputs, layer.outputs, bias=layer.bias is not None, **window)
    return filled(module, weight=layer.w, bias=layer.bias)


def batch_norm(norm: BatchNorm, *, linear: bool) -> M.Module:
    kind = M.BatchNorm1d if linear else M.BatchNorm2d
    module = kind(len(norm.gamma), norm.eps, norm.momentum, track_running_stats=norm.track_running_stats)
    return filled(
        module, weight=norm.gamma, bias=norm.beta, running_mean=norm.running_mean, running_var=norm.running_var
    )


def filled(module: M.Module, **tensors: Array | None) -> M.Module:
    """Assign in the module's own shapes: grouped weights have five axes, and a channel's values four."""
    for name, values in tensors.items():
        if values is not None and (tensor := getattr(module, name)) is not None:
            tensor[...] = megengine.Tensor(values.reshape(tensor.shape), no_cache=True)
    return module


def fixed_weight_config(bits: int) -> QConfig:
    """Fake-quantize weights alone, on a narrow symmetric grid whose scale `fix_scale` gives."""
    qmax = 2 ** (bits - 1) - 1
    codes = code_type("int8", -qmax, qmax)
    return QConfig(partial(PassiveObserver, codes), None, partial(FakeQuantize, codes), None)


def fix_scale(call: Call, module: M.Module, weight: megengine.Tensor, scale: Any) -> None:
    """Give a QAT module's weights this scale, or switch its fake quantization off if there is none."""
    module.set_fake_quant(scale is not None)
    if scale is not None:
        scales = broadcastable(scale, weight.ndim, 0)
        if scales.size > 1 and weight.ndim == 5:
            scales = scales.reshape(*weight.shape[:2], 1, 1, 1)
        observer = module.weight_observer
        observer.set_qparams(create_qparams(QuantMode.SYMMERTIC, observer.dtype, put(call, scales)))
