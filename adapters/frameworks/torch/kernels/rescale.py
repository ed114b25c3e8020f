from __future__ import annotations

from typing import Any

import torch

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import input_of, output_of, parts_of
from qconform.adapters.frameworks.torch import QUANTIZED_TYPES, get
from qconform.adapters.frameworks.torch.kernels.decomposed import between_quantizers
from qconform.adapters.frameworks.torch.kernels.elementwise import other_types, select_engine, tensor


def requantize(call: Call, x: Array, **params: Any) -> Outputs:
    select_engine(call, cuda=True)
    y = output_of(params, other_types(call))
    if call.variant == "pt2e":
        return between_quantizers(call, "torch.clone", torch.clone, [input_of(x, params)], y)
    supported_if(y.unclamped, "torch.quantize_per_tensor always uses the type's whole range")
    call.using("torch.Tensor.dequantize, then torch.quantize_per_tensor", native=False)
    values = tensor(call, input_of(x, params)).dequantize()
    return {
        "y": get(call, torch.quantize_per_tensor(values, y.scale, y.zero_point, QUANTIZED_TYPES[y.dtype]).int_repr())
    }


def concatenation_api(parts: list[torch.Tensor], axis: int) -> str:
    by_channels = axis == 1 and all(x.is_contiguous(memory_format=torch.channels_last) for x in parts)
    return f"torch.ops.quantized.cat, {'channels-last' if by_channels else 'general'} kernel"


def qconcat(call: Call, axis: int, layout: str, **params: Any) -> Outputs:
    select_engine(call)
    y = output_of(params, other_types(call))
    if call.variant == "pt2e":
        return between_quantizers(call, "torch.cat", lambda *parts: torch.cat(parts, axis), parts_of(params), y)
    parts = [tensor(call, x, layout) for x in parts_of(params)]
    axis %= parts[0].ndim
    call.using(concatenation_api(parts, axis))
    function = torch.ops.quantized.cat_relu if y.relu else torch.ops.quantized.cat
    return {"y": get(call, function(parts, axis, y.scale, y.zero_point).int_repr())}
