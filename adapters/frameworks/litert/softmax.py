from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.functions import fixed_grid, unary
from qconform.adapters.frameworks.litert.activation import require_symmetric
from qconform.adapters.frameworks.litert.interpreter import run
from qconform.adapters.frameworks.litert.model import Operator, fed, options, result


def softmax_api(name: str, dtype: str) -> str:
    return f"{name}, {dtype}"


def qsoftmax(call: Call, x: Array, axis: int, beta: float, log: bool, **params: Any) -> Outputs:
    name, (source, y) = "LOG_SOFTMAX" if log else "SOFTMAX", unary(x, params, wider="" if log else "int16")
    supported_if(axis in (-1, x.ndim - 1), f"{name} works along the last axis")
    if log:
        supported_if(beta == 1 and y.dtype != "int16", f"{name} has no beta, and takes no int16")
        fixed_grid(name, y, -255 / 16, 1 / 16)
    elif x.dtype == "int16":
        require_symmetric(name, source)
        fixed_grid(name, y, -1, 1)
    else:
        fixed_grid(name, y, 0, 1)
    settings = None if log else options("Softmax", beta=beta)
    call.using(softmax_api(name, x.dtype.name))
    return {"y": run(call, Operator(name, [fed(*source)], [result(x.shape, y.dtype, y.scale, y.zero_point)], settings))}
