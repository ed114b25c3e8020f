from __future__ import annotations

from typing import Any

import numpy as np
import paddle
from paddle.nn.quant.lsq import LsqFunc, LsqPlusActFunc

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.frameworks.paddle import get, put


def require_lsq(zero_point: Any) -> None:
    supported_if(not np.any(zero_point), "its LSQ has no zero point")


def tracked(call: Call, array: Array) -> paddle.Tensor:
    tensor = put(call, array)
    tensor.stop_gradient = False
    return tensor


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
    require_lsq(learn_zero_point or zero_point)
    supported_if(offset is None or axis is None, "its LSQ+ has one offset a tensor")
    shape = () if axis is None else (x.shape[axis],)

    def parameter(values: Any) -> paddle.Tensor:
        return tracked(call, per_channel(values, shape[0] if shape else 1, "float32").reshape(shape))

    learned = {"dx": tracked(call, x), "dscale": parameter(scale)}
    if offset is None:
        call.using(f"paddle.nn.quant.lsq.LsqFunc, per {'tensor' if axis is None else 'channel'}")
        y = LsqFunc.apply(*learned.values(), grad_scale, qmin, qmax, axis is not None, axis or 0)
    else:
        learned["doffset"] = parameter(offset)
        call.using("paddle.nn.quant.lsq.LsqPlusActFunc")
        y = LsqPlusActFunc.apply(*learned.values(), grad_scale, qmin, qmax)
    y.backward(put(call, grad))
    return {"y": get(call, y)} | {name: get(call, tensor.grad) for name, tensor in learned.items()}
