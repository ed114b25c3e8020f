from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.functions import unary
from qconform.adapters.frameworks.onnx_graph import OPSET
from qconform.adapters.frameworks.onnxruntime.activation import between_quantizers, has_integer_kernel
from qconform.adapters.frameworks.onnxruntime.elementwise import integer_kernel


def qsoftmax(call: Call, x: Array, axis: int, beta: float, log: bool, **params: Any) -> Outputs:
    op, (source, y) = "LogSoftmax" if log else "Softmax", unary(x, params, wider=params["y_dtype"])
    supported_if(beta == 1, f"{op} has no beta")
    if log or not has_integer_kernel(call, source, y):
        return between_quantizers(call, op, source, y, lambda graph, real: graph.node(op, real, axis=axis))
    call.using("QLinearSoftmax")
    is_fused = (call.variant, y.dtype) == ("optimized", "uint8")  # then the optimizer states the opset
    return {"y": integer_kernel(call, op, [source], y, axis=axis, opset=None if is_fused else OPSET)}
