"""The functions and layers behind the quantizer types `lsq_weight`, `channel_wise_lsq_weight` and `lsq_act`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
from paddle.nn.quant.lsq import FakeQuantActLSQPlus, FakeQuantWeightLSQPlus, LsqFunc, LsqPlusActFunc

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.arguments.training import Lsq, LsqTraining
from qconform.adapters.drivers.learner import train
from qconform.adapters.frameworks.paddle import get, put, reloaded


def require_lsq(zero_point: Any) -> None:
    supported_if(not np.any(zero_point), "its LSQ has no zero point")


def tracked(call: Call, array: Array) -> paddle.Tensor:
    tensor = put(call, array)
    tensor.stop_gradient = False
    return tensor


def lsq(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    given = Lsq(**params)
    require_lsq(given.learn_zero_point or given.zero_point)
    supported_if(given.offset is None or given.axis is None, "its LSQ+ has one offset a tensor")
    shape = () if given.axis is None else (x.shape[given.axis],)

    def parameter(values: Any) -> paddle.Tensor:
        return tracked(call, per_channel(values, shape[0] if shape else 1, "float32").reshape(shape))

    learned = {"dx": tracked(call, x), "dscale": parameter(given.scale)}
    if given.offset is None:
        call.using(f"paddle.nn.quant.lsq.LsqFunc, per {'tensor' if given.axis is None else 'channel'}")
        y = LsqFunc.apply(
            *learned.values(), given.grad_scale, given.qmin, given.qmax, given.axis is not None, given.axis or 0
        )
    else:
        learned["doffset"] = parameter(given.offset)
        call.using("paddle.nn.quant.lsq.LsqPlusActFunc")
        y = LsqPlusActFunc.apply(*learned.values(), given.grad_scale, given.qmin, given.qmax)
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
        self.layer = reloaded(self.layer, self.build())


def lsq_training(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    given = LsqTraining(**params)
    require_lsq(given.zero_point)
    bits = (given.qmax - given.qmin).bit_length()
    full = given.qmax - given.qmin == 2**bits - 1 and given.qmin in (0, -given.qmax - 1)
    supported_if(full, "its LSQ layers have ranges like -128..127 and 0..255 only")
    supported_if(given.warmup < 2 or given.warmup_momentum == 0.9, "its warm-up has a fixed momentum of 0.9")
    shape = () if given.axis is None else (x[0].shape[given.axis],)
    options = {"quant_bits": bits, "all_positive": given.qmin == 0, "batch_init": max(given.warmup, 1)}
    if given.role == "activation":
        supported_if(given.axis is None, "its activation layer has one scale a tensor")
        build = functools.partial(FakeQuantActLSQPlus, symmetric=not given.learn_offset, **options)
    else:
        supported_if(not given.learn_offset, "its weight layer has no offset")
        linear = given.axis is not None and given.axis % x[0].ndim != 0
        supported_if(not linear or x[0].ndim == 2, "its weight layer takes channels on axis 0, or a matrix's axis 1")
        options |= {"per_channel": bool(shape), "channel_num": shape[0] if shape else 1, "quant_linear": linear}
        build = functools.partial(FakeQuantWeightLSQPlus, **options)
    call.using(f"paddle.nn.quant.lsq.{build.func.__name__}")
    layer = build()
    if given.scale is not None:
        layer(put(call, x[0]))  # the first call overwrites the parameters, so they can only be set after it
        layer.s.set_value(per_channel(given.scale, shape[0] if shape else 1, "float32").reshape(layer.s.shape))
        if given.learn_offset:
            layer.beta.set_value(paddle.zeros([]))
    return train(
        _Learner(call, build, layer, shape, float(given.learning_rate)), x, grad, given.warmup, given.reload_before
    )
