"""The ops without weights, each between the quantizers of a QDQ model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from qconform.adapters.api import Array, Call, Outputs, implemented_if
from qconform.adapters.arguments.unweighted import Codes, Output, input_of, operands, output_of, parts_of
from qconform.adapters.frameworks.openvino.compiled import require_plain_layout, require_whole_range, run_graph
from qconform.adapters.graphs import functions, patterns
from qconform.adapters.graphs.builder import Graph

_WIDE = ["int16"]


def _require_8_bits(*dtypes: str) -> None:
    implemented_if("int16" not in dtypes, "run this op on 16-bit codes")


def between_quantizers(
    call: Call, op: str, inputs: Sequence[Codes], y: Output, threads: int = 1, **attributes: Any
) -> Array:
    """Run ONNX's `op` in a QDQ pattern."""
    _require_8_bits(y.dtype, *(x.values.dtype.name for x in inputs))
    require_whole_range(y.unclamped)
    graph = Graph()
    real = graph.node(op, *(graph.dequantized(*x) for x in inputs), **attributes)
    codes = graph.quantized(graph.node("Relu", real) if y.relu else real, y.scale, y.zero_point, y.dtype)
    return run_graph(call, op, graph, codes, threads)


def binary(call: Call, op: str, a: Array, b: Array, layout: str, threads: int, **params: Any) -> Outputs:
    require_plain_layout(layout == "contiguous")
    first, second, y = operands(a, b, params, _WIDE)
    return {"y": between_quantizers(call, op, [first, second], y, threads)}


def qadd(call: Call, **arguments: Any) -> Outputs:
    return binary(call, "Add", **arguments)


def qmul(call: Call, **arguments: Any) -> Outputs:
    return binary(call, "Mul", **arguments)


def qsub(call: Call, **arguments: Any) -> Outputs:
    return binary(call, "Sub", **arguments)


def qavg_pool2d(call: Call, x: Array, count_padding: bool, **params: Any) -> Outputs:
    return _pool(call, "AveragePool", x, params, count_include_pad=int(count_padding))


def qmax_pool2d(call: Call, x: Array, dilation: list[int], **params: Any) -> Outputs:
    return _pool(call, "MaxPool", x, params, dilations=dilation)


def _pool(call: Call, op: str, x: Array, params: dict[str, Any], **attributes: Any) -> Outputs:
    require_plain_layout(params["layout"] == "contiguous")
    attributes |= patterns.pooling_window(params)
    return {"y": between_quantizers(call, op, [input_of(x, params)], output_of(params, _WIDE), **attributes)}


def _reduced(call: Call, op: str, x: Array, axes: list[int], keep_dims: bool, **params: Any) -> Outputs:
    graph, y = Graph(), output_of(params, _WIDE)
    _require_8_bits(y.dtype)
    real = graph.node(op, graph.dequantized(*input_of(x, params)), graph.constant(axes, "int64"), keepdims=keep_dims)
    return {"y": run_graph(call, op, graph, graph.quantized(real, y.scale, y.zero_point, y.dtype))}


def qmean(call: Call, **arguments: Any) -> Outputs:
    return _reduced(call, "ReduceMean", **arguments)


def qsum(call: Call, **arguments: Any) -> Outputs:
    return _reduced(call, "ReduceSum", **arguments)


def requantize(call: Call, x: Array, **params: Any) -> Outputs:
    return {"y": between_quantizers(call, "Identity", [input_of(x, params)], output_of(params, _WIDE))}


def qconcat(call: Call, axis: int, layout: str, **params: Any) -> Outputs:
    require_plain_layout(layout == "contiguous")
    return {"y": between_quantizers(call, "Concat", parts_of(params), output_of(params, _WIDE), axis=axis)}


def qresize(call: Call, x: Array, **params: Any) -> Outputs:
    require_plain_layout(params["layout"] == "contiguous")
    graph, y = Graph(), output_of(params, _WIDE)
    _require_8_bits(y.dtype)
    real = patterns.resized(graph, graph.dequantized(*input_of(x, params)), x.shape, params, "contiguous")
    codes = graph.quantized(real, y.scale, y.zero_point, y.dtype)
    return {"y": run_graph(call, f"Resize, {params['mode']}", graph, codes)}


def qactivation(call: Call, **arguments: Any) -> Outputs:
    require_whole_range(output_of(arguments, _WIDE).unclamped)
    return {"y": run_graph(call, *functions.activation(**arguments))}


def qsoftmax(call: Call, **arguments: Any) -> Outputs:
    require_whole_range(output_of(arguments, _WIDE).unclamped)
    return {"y": run_graph(call, *functions.softmax(**arguments))}


def qlayer_norm(call: Call, **arguments: Any) -> Outputs:
    require_whole_range(output_of(arguments, _WIDE).unclamped)
    return {"y": run_graph(call, *functions.layer_norm(**arguments))}
