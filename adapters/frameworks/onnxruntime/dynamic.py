from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.dynamic import DynamicLinear, DynamicLstm
from qconform.adapters.frameworks.onnxruntime.session import Session
from qconform.adapters.graphs.builder import MICROSOFT, Graph


def dynamic_linear(call: Call, x: Array, **arguments: Any) -> Outputs:
    """The pattern that `onnxruntime.quantization.quantize_dynamic` writes, which the optimizer fuses."""
    given = DynamicLinear(**arguments)
    _require_support(call, given.reduce_range)
    call.using("DynamicQuantizeLinear and MatMulInteger")
    graph = Graph()
    codes, scale, zero_point = graph.node_with_outputs(3, "DynamicQuantizeLinear", graph.fed(x))
    weight_scale, weight_zero_point = graph.grid(given.w_scale, given.w_zero_point, "int8")
    sums = graph.node("MatMulInteger", codes, graph.constant(given.w.T), zero_point, weight_zero_point)
    y = graph.node("Mul", graph.node("Cast", sums, to=TensorProto.FLOAT), graph.node("Mul", scale, weight_scale))
    if given.bias is not None:
        y = graph.node("Add", y, graph.constant(given.bias))
    if given.relu:
        y = graph.node("Relu", y)
    session = Session(call, graph, [y])
    if "DynamicQuantizeMatMul" in session.kernels:
        call.using("DynamicQuantizeMatMul")
    else:  # the optimizer is off, or it dropped a weight scale of 1 and so broke its own pattern
        session.require(["DynamicQuantizeLinear", "MatMulInteger"])
    return {"y": session.run()[0]}


def dynamic_lstm(call: Call, x: Array, **arguments: Any) -> Outputs:
    given = DynamicLstm(**arguments)
    _require_support(call, given.reduce_range)
    call.using("DynamicQuantizeLSTM")
    graph = Graph()
    weights = [graph.constant(codes.T[None]) for codes in (given.w, given.r)]
    biases = (
        None if given.bias is None else graph.constant(np.concatenate([given.bias, np.zeros_like(given.bias)])[None])
    )
    state = [None if first is None else graph.fed(first[None]) for first in (given.h0, given.c0)]
    grids = [name for scale in (given.w_scale, given.r_scale) for name in graph.grid([np.squeeze(scale)], 0, "int8")]
    inputs = graph.fed(x), *weights, biases, None, *state, None, *grids
    y, _, c = graph.node_with_outputs(3, "DynamicQuantizeLSTM", *inputs, domain=MICROSOFT, hidden_size=given.r.shape[1])
    session = Session(call, graph, [y, c])
    session.require(["DynamicQuantizeLSTM"])
    hidden, cell = session.run()
    return {"y": hidden[:, 0], "c": cell[0]}


def _require_support(call: Call, reduce_range: bool | None) -> None:
    supported_if(call.device == "cpu", "the CUDA provider has no kernel that quantizes its input dynamically")
    supported_if(not reduce_range, "the input always gets 8 bits; reduce_range applies to weights here")
