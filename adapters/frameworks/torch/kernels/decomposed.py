"""What PT2E makes of an op that it has no integer kernel for: the float op, between decomposed quantizers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from qconform.adapters.api import Call, Outputs
from qconform.adapters.arguments.unweighted import Codes, Output
from qconform.adapters.frameworks.torch import get, put


def between_quantizers(
    call: Call, name: str, function: Callable[..., torch.Tensor], inputs: Sequence[Codes], y: Output
) -> Outputs:
    call.using(f"{name} between quantized_decomposed's quantizers", native=False)
    ops, real = torch.ops.quantized_decomposed, []
    for x in inputs:
        codes = put(call, x.values)
        limits = torch.iinfo(codes.dtype)
        real.append(ops.dequantize_per_tensor(codes, x.scale, x.zero_point, limits.min, limits.max, codes.dtype))
    values = function(*real).relu() if y.relu else function(*real)
    grid = y.scale, y.zero_point, y.qmin, y.qmax, getattr(torch, y.dtype)
    return {"y": get(call, ops.quantize_per_tensor(values, *grid))}
