from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import by_pooling, input_of, output_of, same_grid
from qconform.adapters.frameworks.paddle import require_onednn
from qconform.adapters.frameworks.paddle.kernels.elementwise import run


def _pool(call: Call, kind: str, x: Array, params: dict[str, Any], **options: Any) -> Outputs:
    require_onednn(call)
    source, y = input_of(x, params), output_of(params)
    supported_if(same_grid(source, y) and y.unclamped, "pooling keeps the input's grid, and has no fused clamp")
    supported_if(not y.zero_point, "these kernels have no zero points")
    supported_if(params["layout"] == "contiguous", "the layout is oneDNN's own choice")
    top, left, bottom, right = params["padding"]
    window = {"ksize": params["kernel"], "strides": params["stride"], "paddings": [top, bottom, left, right]}
    options.update(window, pooling_type=kind, ceil_mode=params["ceil_mode"], is_test=True)
    return {"y": run(call, "pool2d", [x], **options)}


def qavg_pool2d(call: Call, x: Array, count_padding: bool, **params: Any) -> Outputs:
    return _pool(call, "avg", x, params, exclusive=not count_padding)


def qmax_pool2d(call: Call, x: Array, dilation: list[int], **params: Any) -> Outputs:
    supported_if(dilation == [1, 1], "pooling has no dilation")
    return _pool(call, "max", x, params)


def qmean(call: Call, x: Array, **params: Any) -> Outputs:
    return by_pooling(qavg_pool2d, call, x, **params)
