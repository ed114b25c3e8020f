from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.resize import TENSORFLOW_METHODS, require_same_grid, require_size_alone, setting_for
from qconform.adapters.arguments.unweighted import restored, stored
from qconform.adapters.frameworks.litert.elementwise import output_for
from qconform.adapters.frameworks.litert.interpreter import run
from qconform.adapters.frameworks.litert.model import Operator, constant, fed, options, result

_OPERATORS = {
    "nearest": ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
    "bilinear": ("RESIZE_BILINEAR", "ResizeBilinear"),
}


def resize_api(variant: str, name: str, dtype: str, align_corners: bool, half_pixel_centers: bool) -> str:
    plain = name == "RESIZE_NEAREST_NEIGHBOR" and not (align_corners or half_pixel_centers)
    return f"{name}, {dtype}{', asymmetric' * (plain and variant == 'builtin' and dtype != 'int16')}"


def qresize(call: Call, x: Array, **params: Any) -> Outputs:
    y, (name, kind) = output_for(call, params), _OPERATORS[params["mode"]]
    corners, centres = setting_for(params, TENSORFLOW_METHODS)
    require_same_grid(x, y, params)
    require_size_alone(x, params)
    supported_if(call.variant != "xnnpack" or params["mode"] == "bilinear", f"XNNPACK has no {name}")
    inputs = [fed(stored(x, "channels_last"), y.scale, y.zero_point), constant(np.array(params["size"], np.int32))]
    output = result([len(x), *params["size"], x.shape[1]], y.dtype, y.scale, y.zero_point)
    operator = Operator(name, inputs, [output], options(kind, alignCorners=corners, halfPixelCenters=centres))
    call.using(resize_api(call.variant, name, y.dtype, corners, centres))
    return {"y": restored(run(call, operator), "channels_last")}
