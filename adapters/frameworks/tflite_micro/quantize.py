from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.formats import Quantizer
from qconform.adapters.frameworks.litert import quantize as in_litert
from qconform.adapters.frameworks.tflite_micro.interpreter import on_micro


@on_micro
def quantize(call: Call, x: Array, **params: Any) -> Outputs:
    require_support(x, Quantizer(**params))
    return in_litert.quantize(call, x, **params)


@on_micro
def dequantize(call: Call, x: Array, **params: Any) -> Outputs:
    require_support(x, Quantizer(**params))
    return in_litert.dequantize(call, x, **params)


def require_support(x: Array, quantizer: Quantizer) -> None:
    supported_if(quantizer.dtype != "uint8", "its quantizers have no uint8, and int8 overflows at other values")
    supported_if(in_litert.granularity(x, quantizer) == "tensor", "its quantizers have one scale a tensor")
    supported_if(quantizer.bits >= 8 and not quantizer.is_half, "its quantizers take float32, and 8 or 16 bits")
