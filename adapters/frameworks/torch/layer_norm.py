from __future__ import annotations

from typing import Any

import torch

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.unweighted import input_of, output_of
from qconform.adapters.frameworks.torch import put
from qconform.adapters.frameworks.torch.activation import codes_on, quantized_input
from qconform.adapters.frameworks.torch.decomposed import between_quantizers
from qconform.adapters.frameworks.torch.elementwise import select_engine

API = "torch.ops.quantized.layer_norm"


def qlayer_norm(
    call: Call, x: Array, gamma: Array | None, beta: Array | None, axis: int, eps: float, **params: Any
) -> Outputs:
    select_engine(call)
    weight, bias = (None if values is None else put(call, values) for values in (gamma, beta))
    if call.variant == "pt2e":

        def normalized(real: torch.Tensor) -> torch.Tensor:
            return torch.nn.functional.layer_norm(real, x.shape[axis:], weight, bias, eps)

        return between_quantizers(call, "layer_norm", normalized, [input_of(x, params)], output_of(params, ["int16"]))
    codes, y = quantized_input(call, x, params)
    call.using(API)
    result = torch.ops.quantized.layer_norm(codes, x.shape[axis:], weight, bias, eps, y.scale, y.zero_point)
    return {"y": codes_on(call, result, y)}
