from __future__ import annotations

from typing import Any

from megengine.module import quantized

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import input_of, output_of, parts_of, restored, stored_axis
from qconform.adapters.frameworks.megengine import get
from qconform.adapters.frameworks.megengine.kernels.elementwise import output_type, tensor


def requantize(call: Call, x: Array, **params: Any) -> Outputs:
    y = output_of(params)
    source, target = tensor(call, input_of(x, params)), output_type(call, y)
    call.using(f"megengine.Tensor.astype(q{y.dtype}), from q{x.dtype}")
    return {"y": get(call, source.astype(target)).view(y.dtype)}


def qconcat(call: Call, axis: int, layout: str, **params: Any) -> Outputs:
    y = output_of(params)
    supported_if(not y.relu, "concatenation has no fused ReLU")
    module, parts = quantized.Concat(output_type(call, y)), [tensor(call, x, layout) for x in parts_of(params)]
    module.eval()
    call.using(f"megengine.module.quantized.Concat, q{y.dtype}")
    joined = module(parts, stored_axis(axis, parts[0].ndim, layout))
    return {"y": restored(get(call, joined).view(y.dtype), layout)}
