from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.formats import Quantizer
from qconform.adapters.frameworks.litert.fake_quantize import round_trip
from qconform.adapters.frameworks.tflite_micro.interpreter import on_micro
from qconform.adapters.frameworks.tflite_micro.quantize import require_support


@on_micro
def fake_quantize(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    """It has no FAKE_QUANT."""
    quantizer = Quantizer(**params)
    require_support(x, quantizer)
    call.omit("dx", "TFLite Micro computes no gradients")
    return round_trip(call, x, quantizer)
