from __future__ import annotations

from typing import Any

from megengine.autodiff import GradManager
from megengine.quantization.utils import tqt_forward

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.megengine import get, put
from qconform.adapters.megengine.lsq import parameter


def tqt(call: Call, x: Array, grad: Array, log2_scale: Any, qmin: int, qmax: int, axis: int | None) -> Outputs:
    source, exponent = put(call, x), parameter(call, log2_scale, x, axis)
    call.using("megengine.quantization.utils.tqt_forward")
    with GradManager().attach([source, exponent]) as tape:
        y = tqt_forward(qmin, qmax, source, exponent)
        tape.backward(y, put(call, grad))
    dlog2_scale = get(call, exponent.grad).reshape(() if axis is None else -1)
    return {"y": get(call, y), "dx": get(call, source.grad), "dlog2_scale": dlog2_scale}
