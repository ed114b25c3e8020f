from __future__ import annotations

from typing import Any

import megengine
import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine import traced_module
from megengine.autodiff import GradManager
from megengine.module import qat
from megengine.quantization.quantize import quantize_qat
from megengine.utils import bn_fusion

from qconform.adapters.api import Array, Call, Outputs, supported_if, trajectory
from qconform.adapters.arguments.layers import BatchNorm, Weighted, confirm, describe
from qconform.adapters.arguments.training import Fusion
from qconform.adapters.frameworks.megengine import get, put
from qconform.adapters.frameworks.megengine.models.layers import batch_norm, fix_scale, fixed_weight_config, weighted


def conv_bn(call: Call, x: Array, grad: Array, **arguments: Any) -> Outputs:
    fusion, layer, norm = Fusion.with_layers(arguments)
    supported_if(not (fusion.two_pass and layer.linear), "its two-pass scheme sums over the axes of images")
    name = "LinearBn1d" if layer.linear else "ConvBn2d"
    call.using(f"megengine.module.qat.{name}{'.calc_conv_bn_qat(approx=False)' * fusion.two_pass}")
    fused = _prepare(layer, norm, name.replace("Bn", "BnRelu") if fusion.relu else name, fusion.bits)
    inner = fused.linear if layer.linear else fused.conv
    fix_scale(call, fused, inner.weight, fusion.w_scale)
    used: list[megengine.Tensor] = []
    fused.weight_fake_quant.register_forward_hook(lambda module, inputs, output: used.append(output))
    leaves = {"dw": inner.weight, "dgamma": fused.bn.weight, "dbeta": fused.bn.bias}
    if layer.bias is not None:
        leaves["dbias"] = inner.bias

    states = []
    for update, mode in enumerate(fusion.mode):
        fused.train(mode != "eval")
        fused.bn.freeze = mode == "frozen"
        leaves["dx"] = put(call, x[update])
        with GradManager().attach(list(leaves.values())) as tape:
            if fusion.two_pass and mode == "train":
                y = fused.calc_conv_bn_qat(leaves["dx"], approx=False)
                y = F.relu(y) if fusion.relu else y
            else:
                y = fused(leaves["dx"])
            if y.shape != grad.shape[1:]:
                raise RuntimeError(f"the module's output has shape {y.shape}, not {grad.shape[1:]}")
            tape.backward(y, put(call, grad[update]))
        confirm(len(used) == 1, "the weight quantizer to run once an update")
        state = {"y": y, "w_quantized": used.pop()}
        if norm.track_running_stats:
            state |= {"running_mean": fused.bn.running_mean, "running_var": fused.bn.running_var}
        for key, leaf in leaves.items():
            state[key], leaf.grad = F.zeros_like(leaf) if leaf.grad is None else leaf.grad, None
        shapes = {"y": y.shape, "dx": x.shape[1:], "dw": layer.w.shape, "w_quantized": layer.w.shape}
        states.append({key: get(call, tensor).reshape(shapes.get(key, -1)) for key, tensor in state.items()})
    return trajectory(states)


def _prepare(layer: Weighted, norm: BatchNorm, name: str, bits: int) -> M.Module:
    """`quantize_qat` converts only what a module contains, so the fused module goes in a container."""
    window = {} if layer.linear else layer.window
    fused = getattr(M, name)(layer.inputs, layer.outputs, bias=layer.bias is not None, **window)
    setattr(fused, "linear" if layer.linear else "conv", weighted(layer))
    fused.bn = batch_norm(norm, linear=layer.linear)
    converted = quantize_qat(M.Sequential(fused), qconfig=fixed_weight_config(bits))[0]
    confirm(type(converted) is getattr(qat, name), f"quantize_qat to yield qat.{name}, not {type(converted)}")
    return converted


def fold_bn(call: Call, automatic: bool, training: bool, **arguments: Any) -> Outputs:
    supported_if(not training, "it folds only a model in evaluation mode")
    layer, norm = describe(arguments)
    model = M.Sequential(weighted(layer), batch_norm(norm, linear=layer.linear))
    model.eval()
    if automatic:
        supported_if(not layer.linear, "its graph pass folds into convolutions only")
        call.using("megengine.traced_module.optimize, FuseConvBn")
        example = put(call, np.zeros((2, layer.inputs, *layer.w.shape[2:]), np.float32))
        model = traced_module.optimize(traced_module.trace_module(model, example), ["FuseConvBn"])
        modules = [node.owner for node in model.graph.nodes() if isinstance(node, traced_module.node.ModuleNode)]
    else:
        name = f"fuse_{'linear' if layer.linear else 'conv'}_bn_relu_module"
        call.using(f"megengine.utils.bn_fusion.{name}")
        modules = list(getattr(bn_fusion, name)(model[0], model[1], None).modules())
    [folded] = [module for module in modules if isinstance(module, (M.Conv2d, M.Linear))]
    return {
        "w": get(call, folded.weight).reshape(layer.w.shape),
        "bias": get(call, folded.bias).ravel(),
        "batch_norms": np.array(sum(isinstance(module, M.batchnorm._BatchNorm) for module in modules)),
        "training": np.array(int(folded.training)),
    }
