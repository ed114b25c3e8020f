"""tfmot's quantizers. They keep a range and no scale, so the grid is read off the op that they quantize with."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from qconform.adapters.api import Array, Call, Outputs, needs, supported_if
from qconform.adapters.drivers.streams import BEYOND, Events, Subject, follow, forward_grid
from qconform.adapters.frameworks.tensorflow import bits_and_narrow, compiled, get, on_device, with_host_ops

needs("tensorflow_model_optimization")

from tensorflow_model_optimization.python.core.quantization.keras import quantize_layer, quantizers  # noqa: E402

from qconform.adapters.frameworks.tensorflow.quantizers.custom import AnyMomentum  # noqa: E402

#: The classes for no momentum, for 0, and for the only other that a public class offers.
_PUBLIC = {None: "AllValuesQuantizer", 0: "LastValueQuantizer", 0.999: "MovingAverageQuantizer"}


def observe_minmax(call: Call, x: Array, **settings: Any) -> Outputs:
    return observe_ema(call, x, momentum=None, group_size=None, **settings)


def observe_ema(
    call: Call, x: Array, axis: int | None, group_size: int | None, events: Events, **settings: Any
) -> Outputs:
    supported_if(group_size is None, "its quantizers keep one range a tensor or a channel")
    if axis is not None:
        x = np.moveaxis(x, 1 + axis % (x.ndim - 1), -1)
    return follow(Observer(call, x.shape[1:], axis is not None, **settings), x, events)


class Observer(Subject):
    """A quantizer as a model holds it, in a `QuantizeLayer`. Keras's way to freeze a layer stands for disabling."""

    def __init__(
        self,
        call: Call,
        shape: tuple[int, ...],
        per_axis: bool,
        momentum: float | None,
        dtype: str,
        qmin: int,
        qmax: int,
        symmetric: bool,
    ) -> None:
        settings = {**bits_and_narrow(qmin, qmax), "symmetric": symmetric, "per_axis": per_axis}
        if momentum in _PUBLIC:
            api = f"tfmot.quantization.keras.quantizers.{_PUBLIC[momentum]}"
            self._quantizer = getattr(quantizers, _PUBLIC[momentum])(**settings)
        else:
            api, self._quantizer = "tfmot quant_ops.MovingAvgQuantize", AnyMomentum(momentum or 0, **settings)
        call.using(f"{api}, {'symmetric' if symmetric else 'affine'}")
        for output in ("scale", "zero_point"):
            call.omit(output, "it reports a range, from which the converter derives its own parameters")
        self.call, self._shape, self._codes, self._training = call, shape, (qmin, qmax), True
        self._build()

    def scope(self) -> Any:
        return on_device(self.call)

    def _build(self) -> None:
        with self.scope(), with_host_ops():
            self._layer = quantize_layer.QuantizeLayer(self._quantizer)
            self._layer.build(tf.TensorShape(self._shape))
            self._layer.built = True
        self._updates: dict[tuple[bool, bool], Callable[..., Any]] = {}

    def update(self, batch: tf.Tensor, beyond: tf.Tensor) -> Any:
        self._layer(batch, training=self._training)
        weights = self._layer.quantizer_vars
        ends = self._quantizer(beyond, training=False, weights=weights)
        return tf.identity(weights["min_var"]), tf.identity(weights["max_var"]), ends

    def observe(self, batch: Array) -> Outputs:
        flags = self._training, self._layer.trainable  # a compiled update holds the flags that it was traced with
        if flags not in self._updates:
            self._updates[flags] = compiled(self.call, functools.partial(self.update))
        beyond = np.multiply.outer(BEYOND, np.ones(self._layer.quantizer_vars["min_var"].shape, np.float32))
        return self.state(*self._updates[flags](batch, beyond))

    def state(self, low: tf.Tensor, high: tf.Tensor, ends: tf.Tensor) -> Outputs:
        grid = forward_grid(get(self.call, ends), *self._codes)
        return {"min": get(self.call, low), "max": get(self.call, high), **grid}

    def enable(self, on: bool) -> None:
        self._layer.trainable = on

    def train(self, on: bool) -> None:
        self._training = on

    def reload(self) -> None:
        saved = self._layer.get_weights()
        self._build()
        self._layer.set_weights(saved)
