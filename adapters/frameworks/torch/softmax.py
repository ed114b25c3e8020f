from __future__ import annotations

from typing import Any

import torch

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.functions import spans
from qconform.adapters.arguments.unweighted import Output, input_of, output_of
from qconform.adapters.frameworks.torch.activation import codes_on, quantized_input
from qconform.adapters.frameworks.torch.decomposed import between_quantizers
from qconform.adapters.frameworks.torch.elementwise import select_engine


def softmax_api(variant: str, y: Output) -> str:
    in_qnnpack = (variant, y.dtype) == ("qnnpack", "uint8") and spans(y, 0, 1)
    return f"torch.ops.quantized.softmax, {'QNNPACK' if in_qnnpack else 'ATen'} kernel"


def qsoftmax(call: Call, x: Array, axis: int, beta: float, log: bool, **params: Any) -> Outputs:
    select_engine(call)
    supported_if(beta == 1, "softmax has no beta")
    if call.variant == "pt2e":
        name, function = ("log_softmax", torch.log_softmax) if log else ("softmax", torch.softmax)
        return between_quantizers(
            call, name, lambda real: function(real, axis), [input_of(x, params)], output_of(params, ["int16"])
        )
    supported_if(not log, "torch has no quantized log-softmax")
    codes, y = quantized_input(call, x, params)
    call.using(softmax_api(call.variant, y))
    return {"y": codes_on(call, torch.ops.quantized.softmax(codes, axis, y.scale, y.zero_point), y)}
