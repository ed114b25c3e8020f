from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import Codes, Output, operands, restored, stored
from qconform.adapters.frameworks.onnxruntime.session import run
from qconform.adapters.graphs.builder import MICROSOFT, Graph


def _require_whole_range(kernel: str, y: Output) -> None:
    supported_if(y.unclamped, f"{kernel} always uses the type's whole range")
    supported_if(not y.relu, f"{kernel} has no fused ReLU")


def _qdq_form(
    call: Call, op: str, kernel: str, inputs: Sequence[Codes], y: Output, threads: int, **attributes: Any
) -> Array:
    graph = Graph()
    real = graph.node(op, *(graph.dequantized(*x) for x in inputs), **attributes)
    return run(call, graph, graph.quantized(real, y.scale, y.zero_point, y.dtype), [kernel], threads)


def operator_form(
    call: Call, op: str, inputs: Sequence[Codes], y: Output, threads: int = 1, **attributes: Any
) -> Array:
    kernel, graph = f"QLinear{op}", Graph()
    supported_if(call.device == "cpu", f"{kernel} has a CPU kernel only")
    given = [name for x in inputs for name in (graph.fed(x.values), *graph.grid(x.scale, x.zero_point, y.dtype))]
    grid = graph.grid(y.scale, y.zero_point, y.dtype)
    ordered = [*grid, *given] if op == "Concat" else [*given, *grid]
    return run(call, graph, graph.node(kernel, *ordered, domain=MICROSOFT, **attributes), [kernel], threads)


def integer_kernel(
    call: Call, op: str, inputs: Sequence[Codes], y: Output, threads: int = 1, **attributes: Any
) -> Array:
    """Run QLinear`op`. The optimizer must fuse it from a QDQ pattern where it does so on every CPU: for uint8."""
    _require_whole_range(f"QLinear{op}", y)
    if (call.variant, call.device, y.dtype) == ("optimized", "cpu", "uint8"):
        return _qdq_form(call, op, f"QLinear{op}", inputs, y, threads, **attributes)
    return operator_form(call, op, inputs, y, threads, **attributes)


def in_float(call: Call, op: str, inputs: Sequence[Codes], y: Output) -> Array:
    """Run an op that has no integer kernel for these types, as it runs in a QDQ model."""
    _require_whole_range("QuantizeLinear", y)
    call.using(f"DequantizeLinear, {op}, then QuantizeLinear", native=False)
    return _qdq_form(call, op, op, inputs, y, 1)


def _binary(call: Call, op: str, a: Array, b: Array, layout: str, threads: int, **params: Any) -> Outputs:
    first, second, y = operands(stored(a, layout), stored(b, layout), params, ["int16"])
    if y.dtype == "int16":
        return {"y": restored(in_float(call, op, [first, second], y), layout)}
    call.using(f"QLinear{op}")
    return {"y": restored(integer_kernel(call, op, [first, second], y, threads), layout)}


def qadd(call: Call, **arguments: Any) -> Outputs:
    return _binary(call, "Add", **arguments)


def qmul(call: Call, **arguments: Any) -> Outputs:
    return _binary(call, "Mul", **arguments)


def qsub(call: Call, a: Array, b: Array, **params: Any) -> Outputs:
    first, second, y = operands(a, b, params, ["int16"])
    return {"y": in_float(call, "Sub", [first, second], y)}
