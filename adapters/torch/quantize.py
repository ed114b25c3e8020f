from __future__ import annotations

from typing import Any

import numpy as np
import torch

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.torch import QUANTIZED_TYPES, get, put, select


def parameters(call: Call, x: Array, scale: Any, zero_point: Any, axis: int | None) -> tuple[Any, ...]:
    """The arguments that follow the tensor in torch's ops: numbers, or tensors and the axis."""
    if axis is None:
        return np.asarray(scale, np.float32).item(), np.asarray(zero_point).item()
    scales = put(call, per_channel(scale, x.shape[axis], "float32"))
    return scales, put(call, per_channel(zero_point, x.shape[axis], "int32")), axis % x.ndim


def _decomposed(call: Call, name: str, x: Array, *arguments: Any) -> Outputs:
    call.using(f"torch.ops.quantized_decomposed.{name}")
    return {"y": get(call, getattr(torch.ops.quantized_decomposed, name)(put(call, x), *arguments))}


def quantize(
    call: Call, x: Array, scale: Any, zero_point: Any, dtype: str, qmin: int, qmax: int, axis: int | None
) -> Outputs:
    select(call)
    grid = parameters(call, x, scale, zero_point, axis)
    name = "quantize_per_tensor" if axis is None else "quantize_per_channel"
    if call.variant == "pt2e":
        return _decomposed(call, name, x, *grid, qmin, qmax, getattr(torch, dtype))
    limits = np.iinfo(dtype)
    supported_if((qmin, qmax) == (limits.min, limits.max), f"torch.{name} always uses the type's whole range")
    call.using(f"torch.{name}")
    return {"y": get(call, getattr(torch, name)(put(call, x), *grid, QUANTIZED_TYPES[dtype]).int_repr())}


def dequantize(
    call: Call, x: Array, scale: Any, zero_point: Any, dtype: str, qmin: int, qmax: int, axis: int | None
) -> Outputs:
    select(call)
    grid = parameters(call, x, scale, zero_point, axis)
    kind = "per_tensor" if axis is None else "per_channel"
    if call.variant == "pt2e":
        return _decomposed(call, f"dequantize_{kind}", x, *grid, qmin, qmax, getattr(torch, dtype))
    call.using(f"torch.Tensor.dequantize, {kind.replace('_', ' ')}")
    return {"y": get(call, getattr(torch, f"_make_{kind}_quantized_tensor")(put(call, x), *grid).dequantize())}
