from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.litert.interpreter import run
from qconform.adapters.litert.model import Operator, fed, options, result
from qconform.adapters.litert.quantize import granularity, require_whole_range


def fake_quantize(
    call: Call,
    x: Array,
    grad: Array,
    scale: Any,
    zero_point: Any,
    dtype: str,
    qmin: int,
    qmax: int,
    axis: int | None,
) -> Outputs:
    """FAKE_QUANT where it applies: on the builtin kernels, with one scale and 2^bits codes. Else the pair of ops."""
    call.omit("dx", "LiteRT computes no gradients")
    y, bits = result(x.shape, "float32"), (qmax - qmin).bit_length()
    if call.variant != "xnnpack" and axis is None and qmax - qmin == 2**bits - 1:
        step, offset = np.asarray(scale, np.float32), np.asarray(zero_point).item()
        low, high = ((np.float32(end - offset) * step).item() for end in (qmin, qmax))
        call.using("FAKE_QUANT")
        settings = options("FakeQuant", min=low, max=high, numBits=bits)
        return {"y": run(call, Operator("FAKE_QUANT", [fed(x)], [y], settings))}
    require_whole_range(dtype, qmin, qmax)
    call.using(f"QUANTIZE, then DEQUANTIZE, {granularity(call, x, axis)}")
    codes = result(x.shape, dtype, scale, zero_point, axis)
    return {"y": run(call, Operator("QUANTIZE", [fed(x)], [codes]), Operator("DEQUANTIZE", [codes], [y]))}
