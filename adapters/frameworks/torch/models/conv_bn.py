from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn.intrinsic import qat
from torch.ao.quantization import quantize_fx

from qconform.adapters.api import Array, Call, Outputs, supported_if, trajectory
from qconform.adapters.arguments.layers import BatchNorm, Weighted, confirm, describe
from qconform.adapters.arguments.training import Fusion
from qconform.adapters.frameworks.torch import get, put, select
from qconform.adapters.frameworks.torch.models.layers import block, fix_scale, weight_quantizer


@dataclass
class _Prepared:
    model: nn.Module
    #: Whatever holds the weight and the bias, and whatever holds the batch norm's tensors.
    layer: nn.Module
    norm: nn.Module
    quantizer: nn.Module
    set_mode: Callable[[str], None]


def conv_bn(call: Call, x: Array, grad: Array, **arguments: Any) -> Outputs:
    fusion, layer, norm = Fusion.with_layers(arguments)
    select(call)
    supported_if(norm.track_running_stats, "it fuses only a batch norm that tracks running statistics")
    supported_if(grad[0, :, 0].size > 1 or "train" not in fusion.mode, "it refuses to train on one value a channel")
    if call.variant == "pt2e":
        supported_if(not fusion.two_pass, "its QAT pattern has one convolution")
        prepared = _prepare_graph(call, layer, norm, fusion.relu, fusion.w_scale, fusion.bits, x[0])
    else:
        prepared = _prepare_modules(call, layer, norm, fusion.relu, fusion.w_scale, fusion.bits, fusion.two_pass)
    fix_scale(prepared.quantizer, fusion.w_scale)
    used: list[torch.Tensor] = []
    prepared.quantizer.register_forward_hook(lambda module, inputs, output: used.append(output))
    leaves = {"dw": prepared.layer.weight, "dgamma": prepared.norm.weight, "dbeta": prepared.norm.bias}
    if layer.bias is not None:
        leaves["dbias"] = prepared.layer.bias

    states = []
    for update, mode in enumerate(fusion.mode):
        if update == 0 or mode != fusion.mode[update - 1]:
            prepared.set_mode(mode)
        leaves["dx"] = put(call, x[update]).requires_grad_()
        y = prepared.model(leaves["dx"])
        confirm(len(used) == 1, "the weight quantizer to run once an update")
        state = dict(zip(leaves, torch.autograd.grad(y, list(leaves.values()), put(call, grad[update])), strict=True))
        state |= {"running_mean": prepared.norm.running_mean, "running_var": prepared.norm.running_var}
        state |= {"y": y, "w_quantized": used.pop()}
        states.append({name: get(call, tensor) for name, tensor in state.items()})
    return trajectory(states)


def _prepare_modules(
    call: Call, layer: Weighted, norm: BatchNorm, relu: bool, scale: Any, bits: int, two_pass: bool
) -> _Prepared:
    supported_if(not (two_pass and layer.linear), "only its convolutions have a two-pass scheme")
    name = "LinearBn1d" if layer.linear else "ConvBnReLU2d" if relu else "ConvBn2d"
    call.using(f"torch.ao.nn.intrinsic.qat.{name.replace('ReLU', '')}{', slow path' * two_pass}")
    model = block(layer, norm, relu=relu)
    model = quantization.fuse_modules_qat(model, ["0", "1", "2"] if "ReLU" in name else ["0", "1"])
    weight = quantization.FakeQuantize.with_args(dtype=torch.qint8, **weight_quantizer(quantization, scale, bits))
    model.qconfig = quantization.QConfig(activation=nn.Identity, weight=weight)
    model = quantization.prepare_qat(model).to(call.device)
    fused = model[0]
    confirm(type(fused) is getattr(qat, name), f"prepare_qat to yield {name}, not {type(fused)}")
    fused._enable_slow_path_for_better_numerical_stability = two_pass

    def set_mode(mode: str) -> None:
        model.apply(qat.freeze_bn_stats if mode == "frozen" else qat.update_bn_stats)
        model.train(mode != "eval")

    return _Prepared(model, fused, fused.bn, fused.weight_fake_quant, set_mode)


def _prepare_graph(
    call: Call, layer: Weighted, norm: BatchNorm, relu: bool, scale: Any, bits: int, example: Array
) -> _Prepared:
    from torchao.quantization import pt2e

    from qconform.adapters.frameworks.torch.models.conv_bn_graphs import WeightsOnly, prepare_qat, set_training, targets

    call.using(f"torchao prepare_qat_pt2e, {'linear' if layer.linear else 'convolution'}")
    source = block(layer, norm, relu=relu).to(call.device)
    model = prepare_qat(source, put(call, example), WeightsOnly(weight_quantizer(pt2e, scale, bits)))
    confirm(layer.linear or torch.ops.aten.sqrt.default in targets(model), "the graph to fold the batch norm")
    [quantizer] = [module for module in model.modules() if isinstance(module, pt2e.FakeQuantize)]
    training = True

    def set_mode(mode: str) -> None:
        """A graph has no frozen mode of its own: only its batch norms differ between the other two."""
        nonlocal training
        if training != (mode == "train"):
            training = not training
            set_training(model, training)

    return _Prepared(model, model.get_submodule("0"), model.get_submodule("1"), quantizer, set_mode)


def fold_bn(call: Call, automatic: bool, training: bool, **arguments: Any) -> Outputs:
    select(call)
    supported_if(not training, "it folds only a model in evaluation mode")
    layer, norm = describe(arguments)
    model = block(layer, norm).to(call.device).eval()
    if call.variant == "pt2e":
        supported_if(automatic, "it takes a whole graph, not named layers")
        return _fold_graph(call, model, layer)
    if automatic:
        call.using("torch.ao.quantization.quantize_fx.fuse_fx")
        model = quantize_fx.fuse_fx(model)
    else:
        call.using("torch.ao.quantization.fuse_modules")
        model = quantization.fuse_modules(model, ["0", "1"])
    folded = model.get_submodule("0")
    left = sum(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in model.modules())
    tensors = {"w": get(call, folded.weight), "bias": get(call, folded.bias)}
    return {**tensors, "batch_norms": np.array(left), "training": np.array(int(model.training))}


def _fold_graph(call: Call, source: nn.Module, layer: Weighted) -> Outputs:
    from qconform.adapters.frameworks.torch.models.conv_bn_graphs import WEIGHTED, prepare_unquantized, targets

    call.using("torchao prepare_pt2e")
    call.omit("training", "an exported graph has no mode")
    model = prepare_unquantized(source, put(call, np.zeros((2, layer.inputs, *layer.w.shape[2:]), np.float32)))
    [node] = [node for node in model.graph.nodes if node.target in WEIGHTED]
    w, bias = (get(call, attrgetter(argument.target)(model)) for argument in node.args[1:3])
    return {"w": w, "bias": bias, "batch_norms": np.array(sum("batch_norm" in str(item) for item in targets(model)))}
