"""The layers behind the quantizer types `lsq_weight`, `channel_wise_lsq_weight` and `lsq_act`."""

from __future__ import annotations

import functools
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
from paddle.nn.quant.lsq import FakeQuantActLSQPlus, FakeQuantWeightLSQPlus, LsqFunc, LsqPlusActFunc

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.drivers.learner import train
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


@dataclass
class _Learner:
    call: Call
    build: Callable[[], Any]
    layer: Any
    shape: tuple[int, ...]
    learning_rate: float

    def run(self, x: Array, grad: Array | None) -> Outputs:
        call, layer = self.call, self.layer
        source = tracked(call, x)
        y = layer(source)
        learned = {"scale": layer.s} | ({"offset": layer.beta} if hasattr(layer, "beta") else {})
        outputs = {"y": get(call, y)} | {name: get(call, value).reshape(self.shape) for name, value in learned.items()}
        if grad is not None:
            y.backward(put(call, grad))
            outputs["dx"] = get(call, source.grad)
            outputs |= {f"d{name}": get(call, value.grad).reshape(self.shape) for name, value in learned.items()}
            optimizer = paddle.optimizer.SGD(self.learning_rate, parameters=layer.parameters())
            optimizer.step()
            optimizer.clear_grad()
        return outputs

    def reload(self) -> None:
        checkpoint = io.BytesIO()
        paddle.save(self.layer.state_dict(), checkpoint)
        checkpoint.seek(0)
        self.layer = self.build()
        self.layer.set_state_dict(paddle.load(checkpoint))


def lsq_training(
    call: Call,
    x: Array,
    grad: Array,
    role: str,
    qmin: int,
    qmax: int,
    learning_rate: float,
    scale: Any,
    zero_point: int,
    axis: int | None,
    learn_offset: bool,
    warmup: int,
    warmup_momentum: float,
    reload_before: int | None,
) -> Outputs:
    require_lsq(zero_point)
    bits = (qmax - qmin).bit_length()
    full = qmax - qmin == 2**bits - 1 and qmin in (0, -qmax - 1)
    supported_if(full, "its LSQ layers have ranges like -128..127 and 0..255 only")
    supported_if(warmup < 2 or warmup_momentum == 0.9, "its warm-up has a fixed momentum of 0.9")
    shape = () if axis is None else (x[0].shape[axis],)
    options = {"quant_bits": bits, "all_positive": qmin == 0, "batch_init": max(warmup, 1)}
    if role == "activation":
        supported_if(axis is None, "its activation layer has one step a tensor")
        build = functools.partial(FakeQuantActLSQPlus, symmetric=not learn_offset, **options)
    else:
        supported_if(not learn_offset, "its weight layer has no offset")
        linear = axis is not None and axis % x[0].ndim != 0
        supported_if(not linear or x[0].ndim == 2, "its weight layer takes channels on axis 0, or a matrix's axis 1")
        options |= {"per_channel": bool(shape), "channel_num": shape[0] if shape else 1, "quant_linear": linear}
        build = functools.partial(FakeQuantWeightLSQPlus, **options)
    call.using(f"paddle.nn.quant.lsq.{build.func.__name__}")
    layer = build()
    if scale is not None:
        layer(put(call, x[0]))  # the first call overwrites the parameters, so they can only be set after it
        layer.s.set_value(per_channel(scale, shape[0] if shape else 1, "float32").reshape(layer.s.shape))
        if learn_offset:
            layer.beta.set_value(paddle.zeros([]))
    return train(_Learner(call, build, layer, shape, float(learning_rate)), x, grad, warmup, reload_before)
