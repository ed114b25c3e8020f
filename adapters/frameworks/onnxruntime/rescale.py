from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import input_of, output_of, parts_of, restored, stored, stored_axis
from qconform.adapters.frameworks.onnxruntime.elementwise import integer_kernel
from qconform.adapters.frameworks.onnxruntime.session import run
from qconform.adapters.graphs.builder import Graph


def requantize(call: Call, x: Array, **params: Any) -> Outputs:
    graph, y = Graph(), output_of(params, ["int16"])
    supported_if(y.unclamped, "QuantizeLinear always uses the type's whole range")
    call.using("DequantizeLinear, then QuantizeLinear", native=False)
    codes = graph.quantized(graph.dequantized(*input_of(x, params)), y.scale, y.zero_point, y.dtype)
    return {"y": run(call, graph, codes, kernels=[])}  # the optimizer drops a pair that changes nothing


def qconcat(call: Call, axis: int, layout: str, **params: Any) -> Outputs:
    parts = [x._replace(values=stored(x.values, layout)) for x in parts_of(params)]
    call.using("QLinearConcat")
    joined = integer_kernel(
        call, "Concat", parts, output_of(params), axis=stored_axis(axis, parts[0].values.ndim, layout)
    )
    return {"y": restored(joined, layout)}
