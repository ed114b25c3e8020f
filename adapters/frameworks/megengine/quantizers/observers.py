from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from megengine import quantization
from megengine.core.tensor.dtype import _builtin_quant_dtypes
from megengine.module import qat

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.drivers.streams import BEYOND, Events, Subject, follow, forward_grid
from qconform.adapters.frameworks.megengine import code_type, get, put, reloaded


def observe_minmax(call: Call, x: Array, axis: int | None, events: Events, **scheme: Any) -> Outputs:
    supported_if(axis is None, "its observers see the whole tensor")
    return follow(Observer(call, observer_maker(call, "MinMaxObserver", **scheme)), x, events)


def observe_ema(
    call: Call, x: Array, axis: int | None, group_size: int | None, events: Events, **settings: Any
) -> Outputs:
    supported_if(axis is None, "its observers see the whole tensor")
    return follow(Observer(call, observer_maker(call, "ExponentialMovingAverageObserver", **settings)), x, events)


def quant_mode(qmin: int, symmetric: bool) -> Any:
    supported_if(not symmetric or qmin < 0, "its symmetric mode has no zero point, so it needs signed codes")
    return quantization.QuantMode.SYMMERTIC if symmetric else quantization.QuantMode.ASYMMERTIC


def observer_maker(
    call: Call, name: str, dtype: str, qmin: int, qmax: int, symmetric: bool, **settings: Any
) -> Callable[[], Any]:
    mode = quant_mode(qmin, symmetric)
    call.using(f"megengine.quantization.{name}")
    return functools.partial(getattr(quantization, name), mode=mode, dtype=code_type(dtype, qmin, qmax), **settings)


class Observer(Subject):
    """An observer as training holds it: in a QAT module, beside a fake quantizer."""

    def __init__(self, call: Call, make: Callable[[], Any]) -> None:
        self.call = call
        self._make = make
        self.stub = self._new_stub()

    def _new_stub(self) -> Any:
        stub = qat.QuantStub()
        stub.act_observer = self._make()
        stub.act_fake_quant = quantization.FakeQuantize(stub.act_observer.dtype)
        return stub

    def observe(self, batch: Array) -> Outputs:
        used = self.stub(put(self.call, batch)).qparams
        observer = self.stub.act_observer
        ends = get(self.call, self.stub.act_fake_quant(put(self.call, BEYOND), used))
        return {
            "min": get(self.call, observer.min_val),
            "max": get(self.call, observer.max_val),
            **self.reported(),
            **forward_grid(ends, observer.qmin, observer.qmax),
        }

    def reported(self) -> Outputs:
        chosen = self.stub.get_activation_qparams()
        zero_point = np.zeros(()) if chosen.zero_point is None else get(self.call, chosen.zero_point)
        return {"scale": get(self.call, chosen.scale), "zero_point": zero_point}

    def enable(self, on: bool) -> None:
        self.stub.set_observer(on)

    def train(self, on: bool) -> None:
        self.stub.train(on)

    def reload(self) -> None:
        self.stub = reloaded(self.stub, self._new_stub())


def observe_histogram(
    call: Call,
    x: Array,
    method: str,
    dtype: str,
    qmin: int,
    qmax: int,
    symmetric: bool,
    bins: int,
    percentile: float,
    events: Events,
) -> Outputs:
    supported_if(method == "l2", "its histogram observer searches for the least squared error only")
    supported_if(call.device == "cpu", "its histogram observer counts and searches in NumPy, on the CPU")
    mode, name = quant_mode(qmin, symmetric), code_type(dtype, qmin, qmax).name
    supported_if(name in _builtin_quant_dtypes, "its histogram observer takes the built-in types only")
    call.using("megengine.quantization.HistogramObserver")
    return follow(_Histogram(call, lambda: quantization.HistogramObserver(bins, mode=mode, dtype=name)), x, events)


class _Histogram(Observer):
    def observe(self, batch: Array) -> Outputs:
        state = super().observe(batch)
        return {**state, "cumulative": np.cumsum(get(self.call, self.stub.act_observer.histogram), dtype=np.float64)}
