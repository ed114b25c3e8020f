from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from paddle.nn.quant import quant_layers
from paddle.quantization import PerChannelAbsmaxQuantizer
from paddle.quantization.observers import AbsmaxObserver, GroupWiseWeightObserver

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.drivers.streams import BEYOND, Events, Subject, any_of, follow, omit_forward
from qconform.adapters.frameworks.paddle import bit_length, get, put, reloaded

PASSES_THROUGH = "this observer passes its input on unquantized"


def observe_minmax(call: Call, x: Array, axis: int | None, events: Events, **scheme: Any) -> Outputs:
    bits = observer_bits(events, **scheme)
    omit_forward(call, PASSES_THROUGH)
    if axis is not None:
        return follow(_PerChannel(call, axis % (x.ndim - 1), bits, events), x, events)
    call.using("paddle.quantization.observers.AbsmaxObserver")
    return follow(_Calibrator(call, bits, lambda: AbsmaxObserver(quant_bits=bits)._instance(None)), x, events)


def observe_ema(
    call: Call, x: Array, momentum: float, axis: int | None, group_size: int | None, events: Events, **scheme: Any
) -> Outputs:
    bits = observer_bits(events, **scheme)
    if group_size is not None:
        usable = call.variant == "ptq" and momentum == 0 and x.ndim == 3 and axis in (1, -1)
        supported_if(usable and group_size in (64, 128), "only calibration has groups: 64 or 128 rows of one matrix")
        call.using("paddle.quantization.observers.GroupWiseWeightObserver")
        omit_forward(call, PASSES_THROUGH)
        factory = GroupWiseWeightObserver(quant_bits=bits, group_size=group_size)
        return follow(_Calibrator(call, bits, lambda: factory._instance(None)), x, events)
    return follow(averaging_layer(call, x.shape[1:], momentum, axis, bits), x, events)


def observer_bits(events: Events, dtype: str, qmin: int, qmax: int, symmetric: bool) -> int:
    supported_if(symmetric, "its observers are all symmetric")
    supported_if(not any_of(events, "enable", "disable"), "its observers have no switch")
    return bit_length(qmin, qmax, narrow=qmin == -qmax)


def averaging_layer(
    call: Call, shape: tuple[int, ...], momentum: float, axis: int | None, bits: int, **settings: Any
) -> Layer:
    """The layer that the variant has for this momentum. `settings` go to its constructor."""
    kind: Callable[..., Layer]
    if call.variant == "qat" and momentum == 0:
        name, kind = "FakeQuantAbsMax", lambda *given: _Latest(axis, *given)
        settings |= {"quant_bits": bits, "quant_on_weight": True}
        if axis is not None:
            supported_if(axis % len(shape) < 2, "its channels are on axis 0 or 1")
            name = "FakeQuantChannelWiseAbsMax"
            settings |= {"channel_num": shape[axis], "quant_axis": axis % len(shape)}
    else:
        supported_if(axis is None, "its moving averages see the whole tensor")
        name, kind = "MovingAverageAbsMaxScale", Layer
        settings |= {"moving_rate": momentum}
        if call.variant == "ptq":
            omit_forward(call, PASSES_THROUGH)
        elif "reduce_type" in settings:
            name, settings = "FakeQuantMovingAverageAbsMax", settings | {"quant_bits": bits}
            omit_forward(call, "the grid is read in evaluation mode, and a call in that mode reduces the ranks")
        else:
            name, kind, settings = "FakeQuantMovingAverageAbsMax", _Average, settings | {"quant_bits": bits}
    call.using(f"paddle.nn.quant.quant_layers.{name}")
    return kind(call, bits, lambda: getattr(quant_layers, name)(**settings))


def grid_of_threshold(threshold: Any, bits: int, prefix: str = "") -> Outputs:
    """Restate a threshold as a scale."""
    scale = np.asarray(threshold / np.float32(2 ** (bits - 1) - 1))
    return {f"{prefix}scale": scale, f"{prefix}zero_point": np.zeros(scale.shape)}


def _state(magnitude: Any, threshold: Any, bits: int) -> Outputs:
    return {"min": -magnitude, "max": magnitude, **grid_of_threshold(threshold, bits)}


class Layer(Subject):
    """A layer that keeps its threshold in `_scale`."""

    def __init__(self, call: Call, bits: int, make: Callable[[], Any]) -> None:
        self.call, self.bits, self._make = call, bits, make
        self.layer = make()

    def observe(self, batch: Array) -> Outputs:
        self.layer(put(self.call, batch))
        threshold = get(self.call, self.layer._scale).reshape(())
        return _state(threshold, threshold, self.bits)

    def train(self, on: bool) -> None:
        (self.layer.train if on else self.layer.eval)()

    def reload(self) -> None:
        self.layer = reloaded(self.layer, self._make())


class _Average(Layer):
    def observe(self, batch: Array) -> Outputs:
        state, training = super().observe(batch), self.layer.training
        self.train(False)
        top = get(self.call, self.layer(put(self.call, BEYOND)))[1]
        self.train(training)
        return state | grid_of_threshold(top, self.bits, "forward_")


class _Latest(Layer):
    """It quantizes a batch by its own largest magnitude, so the largest output is the threshold that it used."""

    def __init__(self, axis: int | None, call: Call, bits: int, make: Callable[[], Any]) -> None:
        super().__init__(call, bits, make)
        self._axis = axis

    def observe(self, batch: Array) -> Outputs:
        y = np.abs(get(self.call, self.layer(put(self.call, batch))))
        top = y.max() if self._axis is None else np.moveaxis(y, self._axis, 0).reshape(y.shape[self._axis], -1).max(1)
        stored = get(self.call, self.layer._scale).reshape(top.shape)
        return _state(stored, stored, self.bits) | grid_of_threshold(top, self.bits, "forward_")


class _Calibrator(Layer):
    def observe(self, batch: Array) -> Outputs:
        self.layer(put(self.call, batch))
        return _state(get(self.call, self.layer._max).T, get(self.call, self.layer.scales()).T, self.bits)


class Sampler(Subject):
    """A quantizer of `ImperativePTQ`: a plain object, which a hook shows each batch."""

    def __init__(self, call: Call, quantizer: Any, events: Events, layer: Any = None) -> None:
        supported_if(not any_of(events, "train", "eval", "reload"), "this quantizer has no mode and no checkpoint")
        call.using(f"paddle.quantization.{type(quantizer).__name__}")
        self.call, self.quantizer, self._layer = call, quantizer, layer

    def sample(self, batch: Array) -> Any:
        """Show it a batch, and return the threshold that it then chooses."""
        tensor = put(self.call, batch)
        get(self.call, tensor)  # it answers in Python floats, so only its input can show the device
        self.quantizer.sample_data(self._layer, (tensor,))
        self.quantizer.cal_thresholds()
        return self.quantizer.thresholds[-1]


class _PerChannel(Sampler):
    def __init__(self, call: Call, axis: int, bits: int, events: Events) -> None:
        supported_if(axis < 2, "the channel axis follows from the layer: 0 for convolutions, 1 for linear layers")
        layer = paddle.nn.Linear(1, 1) if axis else paddle.nn.Conv2D(1, 1, 1)
        super().__init__(call, PerChannelAbsmaxQuantizer(quant_bits=bits), events, layer)

    def observe(self, batch: Array) -> Outputs:
        threshold = np.float32(self.sample(batch))
        return _state(np.float32(self.quantizer.abs_max_vals[0]), threshold, self.quantizer.quant_bits)
