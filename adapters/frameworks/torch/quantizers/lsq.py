"""The learnable fake quantizers of torch.ao and of torchao. An observer runs their warm-up."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.arguments.training import Lsq, LsqTraining
from qconform.adapters.drivers.learner import train
from qconform.adapters.frameworks.torch import get, put, reloaded, select


def lsq(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    """The kernels behind the learnable modules of both torch.ao and torchao."""
    given = Lsq(**params)
    supported_if(given.offset is None, "it learns a whole-number zero point, not a real offset")
    supported_if(
        given.axis is None or given.qmin <= 0 <= given.qmax, "its per-channel backward op takes ranges that hold 0 only"
    )
    select(call, ops_only=True)
    shape = () if given.axis is None else (x.shape[given.axis],)
    source = put(call, x).requires_grad_()
    scale, zero = (
        put(call, per_channel(values, shape[0] if shape else 1, "float32")).requires_grad_()
        for values in (given.scale, given.zero_point)
    )
    name = f"_fake_quantize_learnable_per_{'tensor' if given.axis is None else 'channel'}_affine"
    call.using(f"torch.{name}")
    axis = [] if given.axis is None else [given.axis % x.ndim]
    y = getattr(torch, name)(source, scale, zero, *axis, given.qmin, given.qmax, given.grad_scale)
    y.backward(put(call, grad))
    outputs = {"y": get(call, y), "dx": get(call, source.grad), "dscale": get(call, scale.grad).reshape(shape)}
    return outputs | ({"dzero_point": get(call, zero.grad).reshape(shape)} if given.learn_zero_point else {})


@dataclass
class _Learner:
    call: Call
    build: Callable[[], Any]
    module: Any
    shape: tuple[int, ...]
    learning_rate: float
    learning: bool = False

    def run(self, x: Array, grad: Array | None) -> Outputs:
        call, module = self.call, self.module
        if grad is not None and not self.learning:
            self.learning = True
            (module.enable_range_learning if call.variant == "pt2e" else module.enable_param_learning)()
        source = put(call, x).requires_grad_()
        y = module(source)
        outputs = {"y": get(call, y), "scale": get(call, module.scale).reshape(self.shape)}
        if grad is not None:
            module.zero_grad()
            y.backward(put(call, grad))
            outputs |= {"dx": get(call, source.grad), "dscale": get(call, module.scale.grad).reshape(self.shape)}
            torch.optim.SGD([module.scale], lr=self.learning_rate).step()
        return outputs

    def reload(self) -> None:
        self.module = reloaded(self.module, self.build())


def lsq_training(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    given = LsqTraining(**params)
    supported_if(not given.learn_offset, "it learns a whole-number zero point, not a real offset")
    supported_if(
        -128 <= given.qmin <= 0 and given.qmax <= (127 if given.qmin else 255),
        "its observers take 8-bit ranges that hold 0",
    )
    # Only a symmetric scheme keeps the zero point fixed while the observer sets the scale.
    symmetric = given.zero_point == 0 or given.scale is None
    middle = 0 if given.qmin else (given.qmax + 1) // 2
    supported_if(not symmetric or given.zero_point in (0, middle), "an affine observer would choose its own zero point")
    select(call)
    shape = () if given.axis is None else (x[0].shape[given.axis],)
    scheme = "symmetric" if symmetric else "affine"
    options = {
        "quant_min": given.qmin,
        "quant_max": given.qmax,
        "use_grad_scaling": True,
        "dtype": torch.int8 if given.qmin else torch.uint8,
        "qscheme": getattr(torch, f"per_{'channel' if shape else 'tensor'}_{scheme}"),
        "averaging_constant": 1 - given.warmup_momentum,
    }
    if given.axis is not None:
        options["ch_axis"] = given.axis % x[0].ndim
    build = _builder(call, shape, scheme, options)
    module = build()
    if given.scale is not None:
        module(put(call, x[0]))  # torchao creates the parameters in the first call
        for parameter, values in ((module.scale, given.scale), (module.zero_point, given.zero_point)):
            parameter.data.copy_(put(call, per_channel(values, parameter.numel(), "float32")))
    return train(_Learner(call, build, module, shape, given.learning_rate), x, grad, given.warmup, given.reload_before)


def _builder(call: Call, shape: tuple[int, ...], scheme: str, options: dict[str, Any]) -> Callable[[], Any]:
    if call.variant == "pt2e":
        package, place, name = "torchao.quantization.pt2e", "learnable_fake_quantize", "LearnableFakeQuantize"
    else:
        package, place, name = "torch.ao.quantization", "_learnable_fake_quantize", "_LearnableFakeQuantize"
        options = {**options, "channel_len": shape[0] if shape else -1}
    module = getattr(importlib.import_module(f"{package}.{place}"), name)
    observer = getattr(importlib.import_module(package), f"MovingAverage{'PerChannel' if shape else ''}MinMaxObserver")
    call.using(f"{package}.{place}.{name}, {scheme}")
    return lambda: module(observer, **options).to(call.device)
