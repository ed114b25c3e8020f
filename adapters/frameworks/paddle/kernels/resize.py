from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.resize import require_same_grid, require_size_alone, setting_for
from qconform.adapters.arguments.unweighted import output_of
from qconform.adapters.frameworks.paddle import require_onednn
from qconform.adapters.frameworks.paddle.kernels.elementwise import run

#: `align_corners` for each. Its bilinear kernels take floats only.
_METHODS = {("asymmetric", "floor"): False, ("align_corners", "round_prefer_ceil"): True}


def qresize(call: Call, x: Array, **params: Any) -> Outputs:
    require_onednn(call)
    require_same_grid(x, output_of(params), params)
    require_size_alone(x, params)
    supported_if(params["layout"] == "contiguous", "the layout is oneDNN's own choice")
    corners, (height, width) = setting_for(params, _METHODS), params["size"]
    settings = {"out_h": height, "out_w": width, "interp_method": "nearest", "align_corners": corners}
    return {"y": run(call, "nearest_interp", [x, None], **settings)}
