from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.frameworks.litert import pooling
from qconform.adapters.frameworks.tflite_micro.interpreter import on_micro

qmax_pool2d = on_micro(pooling.qmax_pool2d)


@on_micro
def qavg_pool2d(call: Call, x: Array, **params: Any) -> Outputs:
    supported_if(x.dtype != "uint8", "it has no uint8 pooling, and that of int8 rounds about another code")
    return pooling.qavg_pool2d(call, x, **params)
