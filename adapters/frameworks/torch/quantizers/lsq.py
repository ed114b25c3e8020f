"""The learnable fake quantizers of torch.ao and of torchao. An observer runs their warm-up."""

from __future__ import annotations

import importlib
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.drivers.learner import train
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
        checkpoint = io.BytesIO()
        torch.save(self.module.state_dict(), checkpoint)
        checkpoint.seek(0)
        self.module = self.build()
        self.module.load_state_dict(torch.load(checkpoint, weights_only=True))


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
    supported_if(not learn_offset, "it learns a whole-number zero point, not a real offset")
    supported_if(-128 <= qmin <= 0 and qmax <= (127 if qmin else 255), "its observers take 8-bit ranges that hold 0")
    # Only a symmetric scheme keeps the zero point fixed while the observer sets the step.
    symmetric = zero_point == 0 or scale is None
    middle = 0 if qmin else (qmax + 1) // 2
    supported_if(not symmetric or zero_point in (0, middle), "an affine observer would choose its own zero point")
    select(call)
    shape = () if axis is None else (x[0].shape[axis],)
    scheme = "symmetric" if symmetric else "affine"
    options = {
        "quant_min": qmin,
        "quant_max": qmax,
        "use_grad_scaling": True,
        "dtype": torch.int8 if qmin else torch.uint8,
        "qscheme": getattr(torch, f"per_{'channel' if shape else 'tensor'}_{scheme}"),
        "averaging_constant": 1 - warmup_momentum,
    }
    if axis is not None:
        options["ch_axis"] = axis % x[0].ndim
    build = _builder(call, shape, scheme, options)
    module = build()
    if scale is not None:
        module(put(call, x[0]))  # torchao creates the parameters in the first call
        for parameter, values in ((module.scale, scale), (module.zero_point, zero_point)):
            parameter.data.copy_(put(call, per_channel(values, parameter.numel(), "float32")))
    return train(_Learner(call, build, module, shape, learning_rate), x, grad, warmup, reload_before)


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
