from __future__ import annotations

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.drivers.streams import Events, Subject, follow
from qconform.adapters.frameworks.torch import QUANTIZED_TYPES, get, put, reloaded, select


def observe_minmax(call: Call, x: Array, events: Events, **scheme: Any) -> Outputs:
    return follow(range_observer(call, x.ndim - 1, None, **scheme), x, events)


def observe_ema(call: Call, x: Array, group_size: int | None, events: Events, **settings: Any) -> Outputs:
    supported_if(group_size is None, "its moving averages keep one range a tensor or a channel")
    return follow(range_observer(call, x.ndim - 1, **settings), x, events)


def library(call: Call) -> ModuleType:
    select(call)
    return importlib.import_module("torchao.quantization.pt2e" if call.variant == "pt2e" else "torch.ao.quantization")


def observer_settings(
    call: Call, dtype: str, qmin: int, qmax: int, symmetric: bool = False, axis: int | None = None
) -> dict[str, Any]:
    qscheme = f"per_{'tensor' if axis is None else 'channel'}_{'symmetric' if symmetric else 'affine'}"
    return {
        "dtype": getattr(torch, dtype) if call.variant == "pt2e" else QUANTIZED_TYPES[dtype],
        "qscheme": getattr(torch, qscheme),
        "quant_min": qmin,
        "quant_max": qmax,
        **({} if axis is None else {"ch_axis": axis}),
    }


def range_class(momentum: float | None, per_channel: bool = False) -> str:
    return f"{'' if momentum is None else 'MovingAverage'}{'PerChannel' * per_channel}MinMaxObserver"


def range_observer(call: Call, rank: int, momentum: float | None, axis: int | None, **scheme: Any) -> Observer:
    settings = observer_settings(call, axis=None if axis is None else axis % rank, **scheme)
    if momentum is not None:
        settings["averaging_constant"] = 1 - momentum
    package, name = library(call), range_class(momentum, axis is not None)
    if call.variant == "fused":
        supported_if(settings.get("ch_axis", 0) == 0, "the fused op takes channels on axis 0 only")
    wrapper = package.FusedMovingAvgObsFakeQuantize if call.variant == "fused" else package.FakeQuantize
    call.using(f"{package.__name__}.{wrapper.__name__}({name})")
    return Observer(call, lambda: wrapper(getattr(package, name), **settings))


class Observer(Subject):
    """An observer as training holds it: inside a fake quantizer, which has the switch."""

    def __init__(self, call: Call, make: Callable[[], Any]) -> None:
        self.call = call
        self._make = make
        self.module = make().to(call.device)

    def observe(self, batch: Array) -> Outputs:
        self.module(put(self.call, batch))
        return self.state()

    def state(self) -> Outputs:
        observer = self.module.activation_post_process
        scale, zero_point = self.module.calculate_qparams()
        state = {
            "min": observer.min_val,
            "max": observer.max_val,
            "forward_scale": self.module.scale,
            "forward_zero_point": self.module.zero_point,
        }
        shape = [-1] if self.module.is_per_channel else []
        found = {name: get(self.call, value) for name, value in state.items()}
        # Before any data, the reported defaults are on the CPU whatever the device.
        found |= {"scale": scale.cpu().numpy().copy(), "zero_point": zero_point.cpu().numpy().copy()}
        return {name: value.reshape(shape) for name, value in found.items()}

    def enable(self, on: bool) -> None:
        self.module.enable_observer(on)

    def train(self, on: bool) -> None:
        self.module.train(on)

    def reload(self) -> None:
        self.module = reloaded(self.module, self._make().to(self.call.device))


def observe_histogram(
    call: Call, x: Array, method: str, bins: int, percentile: float, events: Events, **scheme: Any
) -> Outputs:
    supported_if(method == "l2", "its histogram observer searches for the least squared error only")
    package, settings = library(call), observer_settings(call, **scheme)
    call.using(f"{package.__name__}.FakeQuantize(HistogramObserver)")
    subject = _Histogram(call, lambda: package.FakeQuantize(package.HistogramObserver, bins=bins, **settings))
    return follow(subject, x, events)


class _Histogram(Observer):
    def state(self) -> Outputs:
        counts = get(self.call, self.module.activation_post_process.histogram)
        return {**super().state(), "cumulative": np.cumsum(counts, dtype=np.float64)}
