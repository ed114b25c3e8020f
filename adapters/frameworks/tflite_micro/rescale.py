from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import output_of, parts_of, same_grid
from qconform.adapters.frameworks.litert import rescale
from qconform.adapters.frameworks.tflite_micro.interpreter import on_micro

requantize = on_micro(rescale.requantize)


@on_micro
def qconcat(call: Call, **params: Any) -> Outputs:
    y = output_of(params, ["int16"])
    supported_if(all(same_grid(x, y) for x in parts_of(params)), "CONCATENATION joins tensors on one grid only")
    return rescale.qconcat(call, **params)
