from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.unweighted import input_of, output_of, parts_of, restored, stored, stored_axis
from qconform.adapters.frameworks.openvino.elementwise import between_quantizers


def requantize(call: Call, x: Array, **params: Any) -> Outputs:
    return {"y": between_quantizers(call, "Identity", [input_of(x, params)], output_of(params))}


def qconcat(call: Call, axis: int, layout: str, **params: Any) -> Outputs:
    parts = [x._replace(values=stored(x.values, layout)) for x in parts_of(params)]
    axis = stored_axis(axis, parts[0].values.ndim, layout)
    return {"y": restored(between_quantizers(call, "Concat", parts, output_of(params), axis=axis), layout)}
