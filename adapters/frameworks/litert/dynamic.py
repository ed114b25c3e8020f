"""The hybrid kernels, which a float input and int8 weights select.

Inputs are quantized asymmetrically, as in the models that the converter writes.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.frameworks.litert.interpreter import run
from qconform.adapters.frameworks.litert.model import Operator, Tensor, activation, constant, fed, options, result

#: Where the gates that LiteRT takes as input, forget, cell and output lie in the op's weights.
_GATES = [0, 2, 3, 1]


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
    biases = [constant(part) for part in per_channel(0 if bias is None else bias, 4 * size, "float32").reshape(4, -1)]
    hidden, cell = (
        replace(fed(np.zeros((1, batch, size), np.float32) if given is None else given[None]), variable=True)
        for given in (h0, c0)
    )
    peepholes, projection, layer_norm = [None] * 3, [None] * 2, [None] * 4
    inputs = [fed(x), *weights, *peepholes, *(biases[gate] for gate in _GATES), *projection, hidden, cell, *layer_norm]
    settings = options(
        "UnidirectionalSequenceLSTM",
        fusedActivationFunction=ActivationFunctionType.TANH,
        timeMajor=True,
        asymmetricQuantizeInputs=True,
    )
    call.using("UNIDIRECTIONAL_SEQUENCE_LSTM, hybrid")
    lstm = Operator("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [result([steps, batch, size], "float32")], settings)
    # The cell state is updated in place, so it leaves the model joined to the output.
    joined = result([steps + 1, batch, size], "float32")
    both = run(call, lstm, Operator("CONCATENATION", [*lstm.outputs, cell], [joined], options("Concatenation", axis=0)))
    return {"y": both[:-1], "c": both[-1]}


def _gates(codes: Array, scale: Any) -> list[Tensor]:
    scales = per_channel(scale, len(codes), "float32").reshape(4, -1)
    supported_if((scales == scales[:, :1]).all(), "the LSTM takes one scale for each gate's matrix")
    return [constant(np.split(codes, 4)[gate], scales[gate, 0]) for gate in _GATES]


def _require_support(reduce_range: bool | None, *weights: Array) -> None:
    supported_if(not reduce_range, "the input always gets 8 bits")
    supported_if(all(codes.min() > -128 for codes in weights), "its int8 weights are specified as -127..127")
