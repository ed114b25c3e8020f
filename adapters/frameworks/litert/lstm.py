from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.frameworks.litert.elementwise import output_for
from qconform.adapters.frameworks.litert.interpreter import run
from qconform.adapters.frameworks.litert.model import Operator, Tensor, constant, fed, options, result

NAME = "UNIDIRECTIONAL_SEQUENCE_LSTM"
#: Where the gates that LiteRT takes as input, forget, cell and output lie in the op's weights.
_GATES = [0, 2, 3, 1]


def by_gate(values: Array, scales: Sequence[Any]) -> list[Tensor]:
    """The weights or the bias of each gate, in LiteRT's order."""
    return [constant(np.split(values, 4)[gate], scales[gate]) for gate in _GATES]


def lstm_operator(
    x: Tensor, constants: Sequence[Tensor], states: Sequence[Tensor], y: Tensor, **fields: Any
) -> Operator:
    """`constants` are the input weights, the recurrent weights and the bias, each by gate."""
    peepholes, projection, layer_norm = [None] * 3, [None] * 2, [None] * 4
    settings = options(
        "UnidirectionalSequenceLSTM", fusedActivationFunction=ActivationFunctionType.TANH, timeMajor=True, **fields
    )
    return Operator(
        NAME, [x, *constants[:8], *peepholes, *constants[8:], *projection, *states, *layer_norm], [y], settings
    )


def integer_lstm(
    call: Call,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    h0: Array | None = None,
    c0: Array | None = None,
    **params: Any,
) -> Outputs:
    y, shape, cell_scale = output_for(call, params), (x.shape[1], r.shape[1]), params["cell_scale"]
    supported_if(min(w.min(), r.min()) > -128, "its int8 weights are specified as -127..127")
    if bias is None:
        bias = np.zeros(len(w), np.int64 if y.dtype == "int16" else np.int32)
    bias_scale = np.float32(params["x_scale"]) * np.array(params["w_scale"], np.float32)
    constants = [*by_gate(w, params["w_scale"]), *by_gate(r, params["r_scale"]), *by_gate(bias, list(bias_scale))]
    hidden = fed(np.full(shape, y.zero_point, y.dtype) if h0 is None else h0, y.scale, y.zero_point)
    cell = fed(np.zeros(shape, np.int16) if c0 is None else c0, cell_scale)
    states = [replace(state, variable=True) for state in (hidden, cell)]
    output = result([len(x), *shape], y.dtype, y.scale, y.zero_point)
    source = fed(x, params["x_scale"], params["x_zero_point"])
    # The first four are for a layer norm. The last is the grid of the hidden state.
    inner = [*(Tensor([0], "float32") for _ in range(4)), replace(output, shape=[0])]
    lstm = replace(lstm_operator(source, constants, states, output, cellClip=params["cell_clip"]), intermediates=inner)
    # The cell state is updated in place, so a second run copies it out.
    copy = Operator("RESHAPE", [states[1], constant(np.array(shape, np.int32))], [result(shape, "int16", cell_scale)])
    call.using(f"{NAME}, {y.dtype}")
    return {"y": run(call, lstm), "c": run(call, lstm, copy)}


def qlstm(call: Call, **arguments: Any) -> Outputs:
    supported_if(arguments["dtype"] == "int8", "its integer LSTM takes int8 only")
    supported_if(arguments["cell_scale"] <= 2**-9, "its integer LSTM takes no cell scale above 2^-9")
    return integer_lstm(call, **arguments)
