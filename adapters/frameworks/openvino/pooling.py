from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.unweighted import input_of, output_of
from qconform.adapters.frameworks.openvino.compiled import require_plain_layout
from qconform.adapters.frameworks.openvino.elementwise import between_quantizers


def qavg_pool2d(call: Call, x: Array, count_padding: bool, **params: Any) -> Outputs:
    return _pool(call, "AveragePool", x, params, count_include_pad=int(count_padding))


def qmax_pool2d(call: Call, x: Array, dilation: list[int], **params: Any) -> Outputs:
    return _pool(call, "MaxPool", x, params, dilations=dilation)


def _pool(call: Call, op: str, x: Array, params: dict[str, Any], **attributes: Any) -> Outputs:
    require_plain_layout(params["layout"] == "contiguous")
    window = {"kernel_shape": params["kernel"], "strides": params["stride"], "pads": params["padding"]}
    attributes |= {**window, "ceil_mode": int(params["ceil_mode"])}
    return {"y": between_quantizers(call, op, [input_of(x, params)], output_of(params), **attributes)}
