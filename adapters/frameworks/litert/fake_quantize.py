from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.formats import Quantizer
from qconform.adapters.frameworks.litert.interpreter import run
from qconform.adapters.frameworks.litert.model import Operator, fed, options, result
from qconform.adapters.frameworks.litert.quantize import granularity, quantize_operator


def fake_quantize(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    """FAKE_QUANT where it applies: on the builtin kernels, with one scale and 2^bits codes. Else the pair of ops."""
    quantizer = Quantizer(**params)
    call.omit("dx", "LiteRT computes no gradients")
    steps = quantizer.qmax - quantizer.qmin
    if call.variant != "xnnpack" and quantizer.axis is None and steps == 2 ** steps.bit_length() - 1:
        scale, zero_point = quantizer.parameters(x.shape)
        low, high = (float(np.float32(end - zero_point) * scale) for end in (quantizer.qmin, quantizer.qmax))
        call.using("FAKE_QUANT")
        settings = options("FakeQuant", min=low, max=high, numBits=steps.bit_length())
        return {"y": run(call, Operator("FAKE_QUANT", [fed(x)], [result(x.shape, "float32")], settings))}
    return round_trip(call, x, quantizer)


def round_trip(call: Call, x: Array, quantizer: Quantizer) -> Outputs:
    first = quantize_operator(call, x, quantizer)
    call.using(f"QUANTIZE, then DEQUANTIZE, per {granularity(x, quantizer)}")
    return {"y": run(call, first, Operator("DEQUANTIZE", first.outputs, [result(x.shape, "float32")]))}
