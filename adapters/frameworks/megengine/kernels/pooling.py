from __future__ import annotations

from typing import Any

from megengine import functional

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.unweighted import by_pooling, even_padding, input_of, output_of, same_grid
from qconform.adapters.frameworks.megengine import get
from qconform.adapters.frameworks.megengine.kernels.elementwise import tensor


def _pool(call: Call, name: str, x: Array, params: dict[str, Any], **options: Any) -> Outputs:
    source, y, padding = input_of(x, params), output_of(params), even_padding(params["padding"])
    supported_if(same_grid(source, y) and y.unclamped, "pooling keeps the input's grid, and has no fused clamp")
    supported_if(not params["ceil_mode"], "pooling has no ceil mode")
    implemented_if(params["layout"] == "contiguous", "use channels-last tensors")
    image = tensor(call, source)
    call.using(f"megengine.functional.{name}, q{y.dtype}")
    pooled = getattr(functional, name)(
        image, tuple(params["kernel"]), tuple(params["stride"]), tuple(padding), **options
    )
    return {"y": get(call, pooled).view(y.dtype)}


def qavg_pool2d(call: Call, x: Array, count_padding: bool, **params: Any) -> Outputs:
    return _pool(call, "avg_pool2d", x, params, mode="average" if count_padding else "average_count_exclude_padding")


def qmax_pool2d(call: Call, x: Array, dilation: list[int], **params: Any) -> Outputs:
    supported_if(dilation == [1, 1], "pooling has no dilation")
    return _pool(call, "max_pool2d", x, params)


def qmean(call: Call, x: Array, **params: Any) -> Outputs:
    """Its `mean` of codes yields floats."""
    return by_pooling(qavg_pool2d, call, x, **params)


def qsum(call: Call, x: Array, axes: list[int], keep_dims: bool, **params: Any) -> Outputs:
    source = input_of(x, params)
    supported_if(same_grid(source, output_of(params)), "a sum keeps the input's grid")
    codes = tensor(call, source)
    call.using(f"megengine.functional.sum, q{x.dtype}")
    return {"y": get(call, functional.sum(codes, axes, keep_dims)).view(x.dtype)}
