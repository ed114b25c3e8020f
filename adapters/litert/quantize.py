from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.litert.interpreter import run
from qconform.adapters.litert.model import Operator, fed, result


def quantize(
    call: Call, x: Array, scale: Any, zero_point: Any, dtype: str, qmin: int, qmax: int, axis: int | None
) -> Outputs:
    require_whole_range(dtype, qmin, qmax)
    call.using(f"QUANTIZE, {granularity(call, x, axis)}")
    return {"y": run(call, Operator("QUANTIZE", [fed(x)], [result(x.shape, dtype, scale, zero_point, axis)]))}


def dequantize(
    call: Call, x: Array, scale: Any, zero_point: Any, dtype: str, qmin: int, qmax: int, axis: int | None
) -> Outputs:
    call.using(f"DEQUANTIZE, {granularity(call, x, axis)}")
    return {"y": run(call, Operator("DEQUANTIZE", [fed(x, scale, zero_point, axis)], [result(x.shape, "float32")]))}


def granularity(call: Call, x: Array, axis: int | None) -> str:
    """A model cannot tell one channel from a whole tensor."""
    whole = axis is None or x.shape[axis] == 1
    supported_if(whole or call.variant != "xnnpack", "XNNPACK takes activations with one scale only")
    supported_if(x.size or call.variant != "xnnpack", "XNNPACK takes no empty tensors")
    return "per tensor" if whole else "per channel"


def require_whole_range(dtype: str, qmin: int, qmax: int) -> None:
    limits = np.iinfo(dtype)
    supported_if((qmin, qmax) == (limits.min, limits.max), "QUANTIZE always uses the type's whole range")
