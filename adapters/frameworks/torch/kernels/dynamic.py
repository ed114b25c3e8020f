"""The packed weights that these ops take are int8 alone, so there is no float kernel to fall back to."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.ao.nn.intrinsic.quantized.dynamic import LinearReLU
from torch.ao.nn.quantized.dynamic import LSTM, Linear

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.arguments.dynamic import DynamicLinear, DynamicLstm
from qconform.adapters.frameworks.torch import get, put, select
from qconform.adapters.frameworks.torch.kernels import onednn


def dynamic_linear(call: Call, x: Array, **arguments: Any) -> Outputs:
    given = DynamicLinear(**arguments)
    _select_engine(call)
    on_onednn = call.variant in ("onednn", "pt2e")
    supported_if(not on_onednn or not np.any(given.w_zero_point), "oneDNN takes symmetric weights only")
    if call.variant == "pt2e":
        return onednn.linear_of_floats(
            call, x, given.w, given.w_scale, given.bias, 127 if given.reduce_range else 255, given.relu
        )
    weights, offset = (
        _weights(call, given.w, given.w_scale, given.w_zero_point),
        None if given.bias is None else put(call, given.bias),
    )
    if given.reduce_range is None:
        call.using("torch.ao.nn.quantized.dynamic.Linear")
        layer = (LinearReLU if given.relu else Linear)(given.w.shape[1], given.w.shape[0])
        layer.set_weight_bias(weights, offset)
        return {"y": get(call, layer(put(call, x)))}
    call.using("torch.ops.quantized.linear_dynamic")
    kernel = torch.ops.quantized.linear_relu_dynamic if given.relu else torch.ops.quantized.linear_dynamic
    return {
        "y": get(call, kernel(put(call, x), torch.ops.quantized.linear_prepack(weights, offset), given.reduce_range))
    }


def dynamic_lstm(call: Call, x: Array, **arguments: Any) -> Outputs:
    given = DynamicLstm(**arguments)
    _select_engine(call)
    size = given.r.shape[1]
    order = np.arange(4 * size).reshape(4, size)[[0, 2, 3, 1]].ravel()  # input, forget, cell, output
    w_ih, w_hh = (
        _weights(call, codes[order], scale if np.size(scale) == 1 else np.asarray(scale)[order], 0)
        for codes, scale in ((given.w, given.w_scale), (given.r, given.r_scale))
    )
    b_hh = torch.zeros(4 * size)
    b_ih = b_hh if given.bias is None else put(call, given.bias[order])
    state = [
        torch.zeros(1, x.shape[1], size) if first is None else put(call, first[None]) for first in (given.h0, given.c0)
    ]
    if given.reduce_range is None:
        call.using("torch.ao.nn.quantized.dynamic.LSTM")
        layer = LSTM(x.shape[2], size)
        layer.set_weight_bias({"weight_ih_l0": w_ih, "weight_hh_l0": w_hh, "bias_ih_l0": b_ih, "bias_hh_l0": b_hh})
        y, (_, c) = layer(put(call, x), tuple(state))
    else:
        call.using("torch.quantized_lstm")
        packed = torch.ops.quantized.linear_prepack(w_ih, b_ih), torch.ops.quantized.linear_prepack(w_hh, b_hh)
        cell = torch.ops.quantized.make_quantized_cell_params_dynamic(*packed, b_ih, b_hh, given.reduce_range)
        layout = {"num_layers": 1, "dropout": 0.0, "train": False, "bidirectional": False, "batch_first": False}
        y, _, c = torch.quantized_lstm(put(call, x), state, [cell], True, **layout, dtype=torch.qint8, use_dynamic=True)
    return {"y": get(call, y), "c": get(call, c[0])}


def _select_engine(call: Call) -> None:
    supported_if(call.device == "cpu", "the dynamic quantized ops have CPU kernels only")
    select(call, ops_only=True)


def _weights(call: Call, codes: Array, scale: Any, zero_point: Any) -> torch.Tensor:
    if np.size(scale) == np.size(zero_point) == 1:
        grid = np.asarray(scale, np.float32).item(), np.asarray(zero_point).item()
        return torch._make_per_tensor_quantized_tensor(put(call, codes), *grid)
    scales = put(call, per_channel(scale, len(codes), "float32"))
    zero_points = put(call, per_channel(zero_point, len(codes), "int64"))
    return torch._make_per_channel_quantized_tensor(put(call, codes), scales, zero_points, 0)
