from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import input_of, output_of
from qconform.adapters.frameworks.paddle.elementwise import inverse, require_onednn, run


def requantize(call: Call, x: Array, **params: Any) -> Outputs:
    require_onednn(call)
    source, y = input_of(x, params), output_of(params)
    supported_if(y.unclamped, "a kernel always uses the type's whole range")
    supported_if(x.dtype == "uint8" or not source.zero_point, "a signed input has no zero point")
    yields = "uint8" if source.zero_point or y.zero_point else x.dtype.name
    supported_if(y.dtype == yields, "the output is uint8 if there is a zero point, and otherwise of the input's type")
    scales = {"Scale_in": inverse(source.scale), "Scale_out": inverse(y.scale)}
    return {
        "y": run(call, "requantize", [x], Shift_in=float(source.zero_point), Shift_out=float(y.zero_point), **scales)
    }
