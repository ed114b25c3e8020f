from __future__ import annotations

from typing import Any

import numpy as np
from megengine.core.tensor import dtype as dtypes

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.megengine import get, put


def _quantized_type(scale: Any, zero_point: Any, dtype: str, axis: int | None) -> Any:
    supported_if(axis is None, "a quantized type has one scale for the whole tensor")
    scale, zero_point = np.asarray(scale, np.float32).item(), np.asarray(zero_point).item()
    if dtype == "uint8":
        return dtypes.quint8(scale, zero_point)
    supported_if(zero_point == 0, "qint8 has no zero point")
    return dtypes.qint8(scale)


def quantize(
    call: Call, x: Array, scale: Any, zero_point: Any, dtype: str, qmin: int, qmax: int, axis: int | None
) -> Outputs:
    limits = np.iinfo(dtype)
    supported_if((qmin, qmax) == (limits.min, limits.max), "a cast always uses the type's whole range")
    quantized = _quantized_type(scale, zero_point, dtype, axis)
    call.using(f"megengine.Tensor.astype(q{dtype})")
    return {"y": get(call, put(call, x).astype(quantized)).view(dtype)}


def dequantize(
    call: Call, x: Array, scale: Any, zero_point: Any, dtype: str, qmin: int, qmax: int, axis: int | None
) -> Outputs:
    quantized = _quantized_type(scale, zero_point, dtype, axis)
    call.using(f"megengine.Tensor.astype(float32), from q{dtype}")
    return {"y": get(call, put(call, x.view(quantized)).astype("float32"))}
