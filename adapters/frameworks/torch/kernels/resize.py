from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.resize import require_same_grid, setting_for
from qconform.adapters.arguments.unweighted import input_of, output_of
from qconform.adapters.frameworks.torch import get
from qconform.adapters.frameworks.torch.kernels.elementwise import select_engine, tensor

_METHODS = {
    ("half_pixel", "bilinear"): ("bilinear", False),
    ("align_corners", "bilinear"): ("bilinear", True),
    ("half_pixel", "round_prefer_ceil"): ("nearest-exact", None),
    ("asymmetric", "floor"): ("nearest", None),
}


def qresize(call: Call, x: Array, **params: Any) -> Outputs:
    select_engine(call)
    require_same_grid(x, output_of(params), params)
    mode, corners = setting_for(params, _METHODS)
    image, factor = tensor(call, input_of(x, params), params["layout"]), params["factor"]
    kernel = "channels-last" if image.is_contiguous(memory_format=torch.channels_last) else "channels-first"
    call.using(f"torch.nn.functional.interpolate, {params['mode']}, {kernel} kernel")
    resized = functional.interpolate(image, None if factor else params["size"], factor, mode, corners)
    return {"y": get(call, resized.int_repr())}
