from __future__ import annotations

from typing import Any

import torch

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.frameworks.torch import get, put, select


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
    """The kernels behind the learnable modules of both torch.ao and torchao."""
    supported_if(offset is None, "it learns a whole-number zero point, not a real offset")
    supported_if(axis is None or qmin <= 0 <= qmax, "its per-channel backward op takes ranges that hold 0 only")
    select(call, ops_only=True)
    shape = () if axis is None else (x.shape[axis],)
    source = put(call, x).requires_grad_()
    step, zero = (
        put(call, per_channel(values, shape[0] if shape else 1, "float32")).requires_grad_()
        for values in (scale, zero_point)
    )
    name = f"_fake_quantize_learnable_per_{'tensor' if axis is None else 'channel'}_affine"
    call.using(f"torch.{name}")
    y = getattr(torch, name)(source, step, zero, *([] if axis is None else [axis % x.ndim]), qmin, qmax, grad_scale)
    y.backward(put(call, grad))
    outputs = {"y": get(call, y), "dx": get(call, source.grad), "dscale": get(call, step.grad).reshape(shape)}
    return outputs | ({"dzero_point": get(call, zero.grad).reshape(shape)} if learn_zero_point else {})
