from __future__ import annotations

import functools
from typing import Any

import torch
from torch.nn import functional

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import even_padding, input_of, output_of, same_grid
from qconform.adapters.frameworks.torch import get
from qconform.adapters.frameworks.torch.kernels.decomposed import between_quantizers
from qconform.adapters.frameworks.torch.kernels.elementwise import other_types, select_engine, tensor


def pooling_api(call: Call, name: str, image: torch.Tensor, ceil_mode: bool) -> str:
    kernel = "channels-last" if image.is_contiguous(memory_format=torch.channels_last) else "channels-first"
    if call.variant == "qnnpack" and image.dtype == torch.quint8 and not ceil_mode:
        kernel = "QNNPACK"
    return f"torch.nn.functional.{name}, {kernel} kernel"


def _pool(call: Call, name: str, x: Array, params: dict[str, Any], **options: Any) -> Outputs:
    select_engine(call)
    source, y, padding = input_of(x, params), output_of(params, other_types(call)), even_padding(params["padding"])
    fits = all(side <= size // 2 for side, size in zip(padding, params["kernel"], strict=True))
    supported_if(fits, "padding is at most half the kernel")
    window = {"kernel_size": params["kernel"], "stride": params["stride"], "ceil_mode": params["ceil_mode"]}
    function = functools.partial(getattr(functional, name), padding=padding, **window, **options)
    if call.variant == "pt2e":
        return between_quantizers(call, f"torch.nn.functional.{name}", function, [source], y)
    supported_if(same_grid(source, y) and y.unclamped, "pooling keeps the input's grid, and has no fused clamp")
    image = tensor(call, source, params["layout"])
    call.using(pooling_api(call, name, image, params["ceil_mode"]))
    return {"y": get(call, function(image).int_repr())}


def qavg_pool2d(call: Call, x: Array, count_padding: bool, **params: Any) -> Outputs:
    return _pool(call, "avg_pool2d", x, params, count_include_pad=count_padding)


def qmax_pool2d(call: Call, x: Array, dilation: list[int], **params: Any) -> Outputs:
    return _pool(call, "max_pool2d", x, params, dilation=dilation)


def qmean(call: Call, x: Array, axes: list[int], keep_dims: bool, **params: Any) -> Outputs:
    select_engine(call)
    source = input_of(x, params)
    supported_if(same_grid(source, output_of(params)), "a mean keeps the input's grid")
    kernel = "last axes" if axes[0] == x.ndim - len(axes) else "general"
    if call.variant == "qnnpack" and x.dtype == "uint8" and (x.ndim, axes) == (4, [2, 3]):
        kernel = "QNNPACK"
    call.using(f"torch.mean, {kernel} kernel")
    return {"y": get(call, tensor(call, source).mean(axes, keep_dims).int_repr())}
