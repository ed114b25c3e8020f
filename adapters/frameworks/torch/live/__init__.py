"""A torch model and its quantized form: eager, FX or PT2E, fake-quantized or converted."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from qconform.adapters.frameworks.torch.live.graph import GraphPair
from qconform.adapters.frameworks.torch.live.layers import TorchModules, is_fake_quantizer, is_quantized_graph
from qconform.adapters.live.contract import Pair
from qconform.adapters.live.modules import borrowed
from qconform.adapters.live.tree import TreePair


@contextmanager
def pair(float_model: Any, quantized_model: Any) -> Iterator[Pair]:
    float_model, quantized_model = _unwrapped(float_model), _unwrapped(quantized_model)
    modules = list(dict.fromkeys([*float_model.modules(), *quantized_model.modules()]))
    if any(isinstance(module, torch.jit.ScriptModule) for module in modules):
        raise ValueError(
            "a TorchScript module hides its layers; pass the models from before scripting, "
            "or save it and run `qconform inspect` on the file"
        )
    # Tensors made in inference mode do not count their in-place changes.
    with borrowed(modules), torch.inference_mode(False), torch.no_grad():
        for module in modules:
            _hold_still(module)
        if is_quantized_graph(quantized_model):
            yield GraphPair(TorchModules(), float_model, quantized_model)
        else:
            yield TreePair(TorchModules(), float_model, quantized_model)


def _unwrapped(model: Any) -> Any:
    if isinstance(model, torch.export.ExportedProgram):
        return model.module()
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    return _unwrapped(model._orig_mod) if "_orig_mod" in model._modules else model  # from torch.compile


def _hold_still(module: Any) -> None:
    """Evaluate, observe nothing, and work on copies of whatever a call may write to."""
    vars(module)["training"] = False  # exported graphs refuse eval(), and a frozen conv-bn ignores it
    module._buffers.update({name: old.clone() for name, old in module._buffers.items() if old is not None})
    if is_fake_quantizer(module) or getattr(module, "max_norm", None) is not None:
        parameters = {name: old for name, old in module._parameters.items() if old is not None}
        module._parameters.update({name: nn.Parameter(old.clone(), False) for name, old in parameters.items()})
    if is_fake_quantizer(module):
        for switch in ("observer_enabled", "static_enabled"):
            if switch in module._buffers:
                module._buffers[switch].zero_()
