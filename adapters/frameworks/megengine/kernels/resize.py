from __future__ import annotations

from typing import Any

from megengine.functional import vision

from qconform.adapters.api import Array, Call, Outputs, implemented_if
from qconform.adapters.arguments.resize import require_same_grid, require_size_alone, setting_for
from qconform.adapters.arguments.unweighted import input_of, output_of
from qconform.adapters.frameworks.megengine import get
from qconform.adapters.frameworks.megengine.kernels.elementwise import tensor

#: `align_corners` for each.
_METHODS = {("half_pixel", "bilinear"): False, ("align_corners", "bilinear"): True, ("asymmetric", "floor"): None}


def qresize(call: Call, x: Array, **params: Any) -> Outputs:
    require_same_grid(x, output_of(params), params)
    require_size_alone(x, params)
    corners, mode = setting_for(params, _METHODS), params["mode"]
    implemented_if(params["layout"] == "contiguous", "use channels-last tensors")
    image = tensor(call, input_of(x, params))
    call.using(f"megengine.functional.vision.interpolate, {mode}{', align_corners' * bool(corners)}, q{x.dtype}")
    resized = vision.interpolate(image, tuple(params["size"]), mode=mode, align_corners=corners)
    return {"y": get(call, resized).view(x.dtype)}
