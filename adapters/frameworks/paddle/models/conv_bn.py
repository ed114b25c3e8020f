from __future__ import annotations

from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.nn.quant import quant_layers
from paddle.quantization import ImperativeQuantAware
from paddle.quantization.imperative import fuse_utils

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if, trajectory
from qconform.adapters.arguments.layers import confirm, describe
from qconform.adapters.arguments.training import Fusion
from qconform.adapters.frameworks.paddle import get, put, threshold
from qconform.adapters.frameworks.paddle.models.layers import block, swap_if_linear


def conv_bn(call: Call, x: Array, grad: Array, **arguments: Any) -> Outputs:
    fusion, layer, norm = Fusion.with_layers(arguments)
    supported_if(not fusion.two_pass, "it has no scheme that folds during training")
    supported_if(norm.track_running_stats, "its batch norms always track running statistics")
    supported_if(np.ndim(fusion.w_scale) == 0, "its per-channel layer takes no scales: it measures them on every call")
    name = "QuantizedLinear" if layer.linear else "QuantizedConv2D"
    call.using(f"paddle.quantization.ImperativeQuantAware, {name}")
    model = block(layer, norm, relu=fusion.relu)
    ImperativeQuantAware(
        weight_quantize_layer=nn.Identity if fusion.w_scale is None else _fixed_quantizer(fusion.w_scale, fusion.bits),
        act_quantize_layer=nn.Identity,
    ).quantize(model)
    [quantized] = [module for module in model.sublayers() if type(module) is getattr(quant_layers, name)]
    [bn] = _batch_norms(model)
    used: list[paddle.Tensor] = []
    quantized._fake_quant_weight.register_forward_post_hook(lambda module, inputs, output: used.append(output))
    leaves = {"dw": quantized.weight, "dgamma": bn.weight, "dbeta": bn.bias}
    if layer.bias is not None:
        leaves["dbias"] = quantized.bias

    states = []
    for update, mode in enumerate(fusion.mode):
        model.eval() if mode == "eval" else model.train()
        bn._use_global_stats = mode != "train"
        quantized._fake_quant_weight.eval()  # or it would measure a threshold of its own
        leaves["dx"] = put(call, x[update])
        leaves["dx"].stop_gradient = False
        y = model(leaves["dx"])
        confirm(len(used) == 1, "the weight quantizer to run once an update")
        state = dict(zip(leaves, paddle.grad(y, list(leaves.values()), put(call, grad[update])), strict=True))
        state |= {"y": y, "w_quantized": used.pop(), "running_mean": bn._mean, "running_var": bn._variance}
        arrays = {key: get(call, tensor) for key, tensor in state.items()}
        states.append(arrays | {key: swap_if_linear(arrays[key]) for key in ("dw", "w_quantized")})
    return trajectory(states)


def _fixed_quantizer(scale: float, bits: int) -> type:
    class Fixed(quant_layers.FakeQuantMovingAverageAbsMax):  # type: ignore[misc]
        """The only training layer that can quantize with a stored threshold."""

        def __init__(self) -> None:
            super().__init__(quant_bits=bits)
            self._scale.set_value(threshold(per_channel(scale, 1, "float32"), 2 ** (bits - 1) - 1))

    return Fixed


def _batch_norms(model: nn.Layer) -> list[nn.Layer]:
    return [module for module in model.sublayers() if isinstance(module, (nn.BatchNorm1D, nn.BatchNorm2D))]


def fold_bn(call: Call, automatic: bool, training: bool, **arguments: Any) -> Outputs:
    layer, norm = describe(arguments)
    model = block(layer, norm)
    model.train() if training else model.eval()
    if automatic:
        supported_if(not layer.linear, "it looks for convolutions only")
        call.using("paddle.quantization.imperative.fuse_utils.fuse_conv_bn")
        fuse_utils.fuse_conv_bn(model)  # it returns nothing
    else:
        supported_if(not training, "it folds named layers only in evaluation mode")
        call.using("paddle.quantization.imperative.fuse_utils.fuse_layers")
        model = fuse_utils.fuse_layers(model, [["0", "1"]])
    return {
        "w": swap_if_linear(get(call, model[0].weight)),
        "bias": np.zeros(layer.outputs, np.float32) if model[0].bias is None else get(call, model[0].bias),
        "batch_norms": np.array(len(_batch_norms(model))),
        "training": np.array(int(model.training)),
    }
