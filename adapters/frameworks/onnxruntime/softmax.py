from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.functions import unary
from qconform.adapters.frameworks import onnx_functions
from qconform.adapters.frameworks.onnx_graph import OPSET
from qconform.adapters.frameworks.onnxruntime.activation import has_integer_kernel, in_float
from qconform.adapters.frameworks.onnxruntime.elementwise import integer_kernel


def qsoftmax(call: Call, x: Array, **params: Any) -> Outputs:
    if params["log"] or not has_integer_kernel(call, params):
        return in_float(call, onnx_functions.softmax(x, **params))
    supported_if(params["beta"] == 1, "QLinearSoftmax has no beta")
    source, y = unary(x, params)
    call.using("QLinearSoftmax")
    is_fused = (call.variant, y.dtype) == ("optimized", "uint8")  # then the optimizer states the opset
    return {"y": integer_kernel(call, "Softmax", [source], y, axis=params["axis"], opset=None if is_fused else OPSET)}
