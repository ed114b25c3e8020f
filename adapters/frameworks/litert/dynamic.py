"""The hybrid kernels, which a float input and int8 weights select.

Inputs are quantized asymmetrically, as in the models that the converter writes.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.frameworks.litert.interpreter import run
from qconform.adapters.frameworks.litert.lstm import by_gate, lstm_operator
from qconform.adapters.frameworks.litert.model import Operator, Tensor, activation, constant, fed, options, result


def dynamic_linear(
    call: Call,
    x: Array,
    w: Array,
    w_scale: Any,
    w_zero_point: Any,
    reduce_range: bool | None,
    relu: bool,
    bias: Array | None = None,
) -> Outputs:
    _require_support(reduce_range, w)
    supported_if(not np.any(w_zero_point), "hybrid kernels take symmetric weights only")
    whole = np.size(w_scale) == 1
    call.using("FULLY_CONNECTED, hybrid")
    inputs = [fed(x), constant(w, w_scale, axis=None if whole else 0), None if bias is None else constant(bias)]
    settings = options(
        "FullyConnected", fusedActivationFunction=activation(relu), keepNumDims=True, asymmetricQuantizeInputs=True
    )
    y = result([*x.shape[:-1], len(w)], "float32")
    return {"y": run(call, Operator("FULLY_CONNECTED", inputs, [y], settings))}


def dynamic_lstm(
    call: Call,
    x: Array,
    w: Array,
    r: Array,
    w_scale: Any,
    r_scale: Any,
    reduce_range: bool | None,
    bias: Array | None = None,
    h0: Array | None = None,
    c0: Array | None = None,
) -> Outputs:
    _require_support(reduce_range, w, r)
    steps, batch, size = *x.shape[:2], r.shape[1]
    weights = [*_gates(w, w_scale), *_gates(r, r_scale)]
    biases = by_gate(per_channel(0 if bias is None else bias, 4 * size, "float32"), [None] * 4)
    hidden, cell = (
        replace(fed(np.zeros((1, batch, size), np.float32) if given is None else given[None]), variable=True)
        for given in (h0, c0)
    )
    y = result([steps, batch, size], "float32")
    lstm = lstm_operator(fed(x), [*weights, *biases], [hidden, cell], y, asymmetricQuantizeInputs=True)
    call.using(f"{lstm.name}, hybrid")
    # The cell state is updated in place, so it leaves the model joined to the output.
    joined = result([steps + 1, batch, size], "float32")
    both = run(call, lstm, Operator("CONCATENATION", [*lstm.outputs, cell], [joined], options("Concatenation", axis=0)))
    return {"y": both[:-1], "c": both[-1]}


def _gates(codes: Array, scale: Any) -> list[Tensor]:
    scales = per_channel(scale, len(codes), "float32").reshape(4, -1)
    supported_if((scales == scales[:, :1]).all(), "the LSTM takes one scale for each gate's matrix")
    return by_gate(codes, list(scales[:, 0]))


def _require_support(reduce_range: bool | None, *weights: Array) -> None:
    supported_if(not reduce_range, "the input always gets 8 bits")
    supported_if(all(codes.min() > -128 for codes in weights), "its int8 weights are specified as -127..127")
