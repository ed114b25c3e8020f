from __future__ import annotations

from typing import Any

from megengine.module import quantized

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.functions import unary
from qconform.adapters.frameworks.megengine import get
from qconform.adapters.frameworks.megengine.elementwise import output_type, tensor

_METHODS = {"sigmoid": "sigmoid", "tanh": "tanh", "hard_swish": "h_swish", "exp": "exp"}


def qactivation(call: Call, x: Array, function: str, **params: Any) -> Outputs:
    supported_if(function in _METHODS, f"Elemwise has no quantized {function}")
    source, y = unary(x, params)
    supported_if(y.dtype != "int16", "Elemwise takes no 16-bit type")
    module = quantized.Elemwise(_METHODS[function], output_type(call, y))
    module.eval()
    codes = tensor(call, source)
    call.using(f"megengine.module.quantized.Elemwise, {_METHODS[function]}, q{y.dtype}")
    return {"y": get(call, module(codes)).view(y.dtype)}
