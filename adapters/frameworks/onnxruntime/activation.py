from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.functions import unary
from qconform.adapters.frameworks.onnxruntime.elementwise import integer_kernel
from qconform.adapters.frameworks.onnxruntime.session import run
from qconform.adapters.graphs import functions
from qconform.adapters.graphs.builder import OPSET


def float_api(op: str) -> str:
    return f"{op} between quantizers"


def has_integer_kernel(call: Call, params: dict[str, Any]) -> bool:
    """Whether an op with a QLinear form has one for these types on this device."""
    return call.device == "cpu" and params["dtype"] == params["y_dtype"] != "int16"


def in_float(call: Call, pattern: functions.Pattern) -> Outputs:
    """Run an op that has no integer kernel as a QDQ model does."""
    call.using(float_api(pattern.op), native=False)
    return {"y": run(call, pattern.graph, pattern.output, ["QuantizeLinear"])}


def qactivation(call: Call, x: Array, function: str, **params: Any) -> Outputs:
    if function not in ("sigmoid", "leaky_relu") or not has_integer_kernel(call, params):
        return in_float(call, functions.activation(x, function=function, **params))
    op, (source, y) = functions.OPERATORS[function], unary(x, params)
    call.using(f"QLinear{op}")
    return {"y": integer_kernel(call, op, [source], y, alpha=params["alpha"])}


def qsoftmax(call: Call, x: Array, **params: Any) -> Outputs:
    if params["log"] or not has_integer_kernel(call, params):
        return in_float(call, functions.softmax(x, **params))
    supported_if(params["beta"] == 1, "QLinearSoftmax has no beta")
    source, y = unary(x, params)
    call.using("QLinearSoftmax")
    is_fused = (call.variant, y.dtype) == ("optimized", "uint8")  # then the optimizer states the opset
    return {"y": integer_kernel(call, "Softmax", [source], y, axis=params["axis"], opset=None if is_fused else OPSET)}


def qlayer_norm(call: Call, **arguments: Any) -> Outputs:
    return in_float(call, functions.layer_norm(**arguments))
