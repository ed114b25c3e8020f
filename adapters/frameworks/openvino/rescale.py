from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.unweighted import input_of, output_of, parts_of
from qconform.adapters.frameworks.openvino.compiled import require_plain_layout
from qconform.adapters.frameworks.openvino.elementwise import between_quantizers


def requantize(call: Call, x: Array, **params: Any) -> Outputs:
    return {"y": between_quantizers(call, "Identity", [input_of(x, params)], output_of(params))}


def qconcat(call: Call, axis: int, layout: str, **params: Any) -> Outputs:
    require_plain_layout(layout == "contiguous")
    return {"y": between_quantizers(call, "Concat", parts_of(params), output_of(params), axis=axis)}
