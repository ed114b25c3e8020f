from __future__ import annotations

from typing import Any

from ai_edge_litert.schema_py_generated import Padding

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import input_of, padding_word, restored, same_grid, stored
from qconform.adapters.frameworks.litert.elementwise import fused_clamp, output_for
from qconform.adapters.frameworks.litert.interpreter import run
from qconform.adapters.frameworks.litert.model import Operator, fed, options, result
from qconform.adapters.frameworks.litert.reduction import reduced


def _pool(call: Call, name: str, x: Array, params: dict[str, Any]) -> Outputs:
    source, y, padding = input_of(x, params), output_for(call, params), padding_word(x, params)
    supported_if(same_grid(source, y), f"{name} keeps the input's grid")
    kernel, stride, sides = params["kernel"], params["stride"], params["padding"]
    size = [(x.shape[2 + axis] + sides[axis] + sides[2 + axis] - kernel[axis]) // stride[axis] + 1 for axis in (0, 1)]
    window = options(
        "Pool2D",
        padding=getattr(Padding, padding),
        filterHeight=kernel[0],
        filterWidth=kernel[1],
        strideH=stride[0],
        strideW=stride[1],
        fusedActivationFunction=fused_clamp(y),
    )
    image = fed(stored(x, "channels_last"), source.scale, source.zero_point)
    output = result([len(x), *size, x.shape[1]], y.dtype, y.scale, y.zero_point)
    call.using(f"{name}, {y.dtype}")
    return {"y": restored(run(call, Operator(name, [image], [output], window)), "channels_last")}


def qavg_pool2d(call: Call, x: Array, **params: Any) -> Outputs:
    source, y = input_of(x, params), output_for(call, params)
    whole_image = params["kernel"] == list(x.shape[2:]) and not any(params["padding"])
    if not whole_image or not y.unclamped:
        supported_if(call.variant != "xnnpack", "XNNPACK has no quantized AVERAGE_POOL_2D")
        return _pool(call, "AVERAGE_POOL_2D", x, params)
    image = source._replace(values=stored(x, "channels_last"))
    return {"y": restored(reduced(call, "MEAN", image, y, [1, 2], keep_dims=True), "channels_last")}


def qmax_pool2d(call: Call, x: Array, dilation: list[int], **params: Any) -> Outputs:
    supported_if(dilation == [1, 1], "pooling has no dilation")
    if call.variant == "xnnpack":
        gapless = all(stride <= size for stride, size in zip(params["stride"], params["kernel"], strict=True))
        supported_if(gapless, "XNNPACK takes no stride that is larger than the window")
    return _pool(call, "MAX_POOL_2D", x, params)
