"""The hybrid kernels, which a float input and int8 weights select.

Inputs are quantized asymmetrically, as in the models that the converter writes.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.arguments.dynamic import DynamicLinear, DynamicLstm
from qconform.adapters.frameworks.litert.interpreter import run
from qconform.adapters.frameworks.litert.lstm import by_gate, lstm_operator
from qconform.adapters.frameworks.litert.model import Operator, Tensor, activation, constant, fed, options, result


def dynamic_linear(call: Call, x: Array, **arguments: Any) -> Outputs:
    given = DynamicLinear(**arguments)
    _require_support(given.reduce_range, given.w)
    supported_if(not np.any(given.w_zero_point), "hybrid kernels take symmetric weights only")
    whole = np.size(given.w_scale) == 1
    call.using("FULLY_CONNECTED, hybrid")
    inputs = [
        fed(x),
        constant(given.w, given.w_scale, axis=None if whole else 0),
        None if given.bias is None else constant(given.bias),
    ]
    settings = options(
        "FullyConnected",
        fusedActivationFunction=activation(given.relu),
        keepNumDims=True,
        asymmetricQuantizeInputs=True,
    )
    y = result([*x.shape[:-1], len(given.w)], "float32")
    return {"y": run(call, Operator("FULLY_CONNECTED", inputs, [y], settings))}


def dynamic_lstm(call: Call, x: Array, **arguments: Any) -> Outputs:
    given = DynamicLstm(**arguments)
    _require_support(given.reduce_range, given.w, given.r)
    length, batch, size = *x.shape[:2], given.r.shape[1]
    weights = [*_gates(given.w, given.w_scale), *_gates(given.r, given.r_scale)]
    biases = by_gate(per_channel(0 if given.bias is None else given.bias, 4 * size, "float32"), [None] * 4)
    hidden, cell = (
        replace(fed(np.zeros((1, batch, size), np.float32) if first is None else first[None]), variable=True)
        for first in (given.h0, given.c0)
    )
    y = result([length, batch, size], "float32")
    lstm = lstm_operator(fed(x), [*weights, *biases], [hidden, cell], y, asymmetricQuantizeInputs=True)
    call.using(f"{lstm.name}, hybrid")
    # The cell state is updated in place, so it leaves the model joined to the output.
    joined = result([length + 1, batch, size], "float32")
    both = run(call, lstm, Operator("CONCATENATION", [*lstm.outputs, cell], [joined], options("Concatenation", axis=0)))
    return {"y": both[:-1], "c": both[-1]}


def _gates(codes: Array, scale: Any) -> list[Tensor]:
    scales = per_channel(scale, len(codes), "float32").reshape(4, -1)
    supported_if((scales == scales[:, :1]).all(), "the LSTM takes one scale for each gate's matrix")
    return by_gate(codes, list(scales[:, 0]))


def _require_support(reduce_range: bool | None, *weights: Array) -> None:
    supported_if(not reduce_range, "the input always gets 8 bits")
    supported_if(all(codes.min() > -128 for codes in weights), "its int8 weights are specified as -127..127")
