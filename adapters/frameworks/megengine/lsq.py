from __future__ import annotations

from typing import Any

import megengine
import numpy as np
from megengine.autodiff import GradManager
from megengine.quantization.utils import lsq_forward

from qconform.adapters.api import Array, Call, Outputs, broadcastable, per_channel, supported_if
from qconform.adapters.frameworks.megengine import get, put


def parameter(call: Call, values: Any, x: Array, axis: int | None) -> megengine.Tensor:
    """One value a channel, shaped so that it broadcasts against x."""
    return put(call, broadcastable(per_channel(values, 1 if axis is None else x.shape[axis], "float32"), x.ndim, axis))


def lsq(
    call: Call,
    x: Array,
    grad: Array,
    scale: Any,
    zero_point: Any,
    qmin: int,
    qmax: int,
    grad_scale: float,
    axis: int | None,
    offset: Any,
    learn_zero_point: bool,
) -> Outputs:
    supported_if(offset is None, "its LSQ has no offset")
    supported_if(not learn_zero_point, "its LSQ gives the zero point no gradient")
    source, step = put(call, x), parameter(call, scale, x, axis)
    fixed = parameter(call, zero_point, x, axis), put(call, np.array([grad_scale], np.float32))
    call.using("megengine.quantization.utils.lsq_forward")
    with GradManager().attach([source, step]) as tape:
        y = lsq_forward(qmin, qmax, source, step, *fixed)
        tape.backward(y, put(call, grad))
    dscale = get(call, step.grad).reshape(() if axis is None else -1)
    return {"y": get(call, y), "dx": get(call, source.grad), "dscale": dscale}
