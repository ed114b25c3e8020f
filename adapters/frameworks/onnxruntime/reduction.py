from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import input_of, output_of
from qconform.adapters.frameworks.onnxruntime.elementwise import integer_kernel, operator_form


def qmean(call: Call, x: Array, axes: list[int], keep_dims: bool, **params: Any) -> Outputs:
    source, y = input_of(x, params), output_of(params)
    channels_first, channels_last = list(range(2, x.ndim)), list(range(1, x.ndim - 1))
    supported_if(axes in (channels_first, channels_last), "its only integer mean is global pooling")
    call.using("QLinearGlobalAveragePool")
    if axes == channels_first:
        means = integer_kernel(call, "GlobalAveragePool", [source], y)
    else:
        means = operator_form(call, "GlobalAveragePool", [source], y, channels_last=1)
    return {"y": means if keep_dims else means.squeeze(tuple(axes))}
