from __future__ import annotations

from typing import Any

from megengine.autodiff import GradManager
from megengine.quantization import FakeQuantize, QuantMode, create_qparams

from qconform.adapters.api import Array, Call, Outputs, broadcastable
from qconform.adapters.frameworks.megengine import code_type, get, put


def fake_quantize(
    call: Call,
    x: Array,
    grad: Array,
    scale: Any,
    zero_point: Any,
    dtype: str,
    qmin: int,
    qmax: int,
    axis: int | None,
) -> Outputs:
    codes = code_type(dtype, qmin, qmax)
    grid = (put(call, broadcastable(values, x.ndim, axis)) for values in (scale, zero_point))
    parameters = create_qparams(QuantMode.ASYMMERTIC, codes, *grid)
    source = put(call, x)
    call.using("megengine.quantization.FakeQuantize")
    with GradManager().attach([source]) as tape:
        y = FakeQuantize(codes)(source, parameters)
        tape.backward(y, put(call, grad))
    return {"y": get(call, y), "dx": get(call, source.grad)}
