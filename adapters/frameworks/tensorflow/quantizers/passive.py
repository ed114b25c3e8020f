from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, needs, supported_if
from qconform.adapters.drivers.streams import Events, Subject, follow, given_parameters
from qconform.adapters.frameworks.tensorflow import bits_and_narrow, compiled, get, real_range, with_host_ops

needs("tensorflow_model_optimization")

from tensorflow_model_optimization.python.core.quantization.keras import quantize_layer, quantizers  # noqa: E402


def observe_passive(
    call: Call, x: Array, scale: Any, zero_point: Any, dtype: str, qmin: int, qmax: int, events: Events
) -> Outputs:
    first, *others = given_parameters(scale, zero_point, len(x))
    supported_if(set(others) <= {first}, "its fixed quantizer takes its range once, when it is made")
    low, high = real_range(x, *first, qmin, qmax, None)
    quantizer = quantizers.FixedQuantizer(init_min=float(low), init_max=float(high), **bits_and_narrow(qmin, qmax))
    call.using("tfmot.quantization.keras.quantizers.FixedQuantizer")
    return follow(_Fixed(call, quantize_layer.QuantizeLayer(quantizer), qmin, qmax), x, events)


class _Fixed(Subject):
    def __init__(self, call: Call, layer: Any, qmin: int, qmax: int) -> None:
        self._call, self._layer, self._qmin, self._qmax, self._training = call, layer, qmin, qmax, True

    def observe(self, batch: Array) -> Outputs:
        with with_host_ops():  # the first call builds the layer
            y = compiled(self._call, lambda x: self._layer(x, training=self._training))(batch)
        kept = self._layer.quantizer.get_config()
        scale = np.asarray((kept["init_max"] - kept["init_min"]) / (self._qmax - self._qmin))
        return {"scale": scale, "zero_point": self._qmin - np.rint(kept["init_min"] / scale), "y": get(self._call, y)}

    def enable(self, on: bool) -> None:
        self._layer.trainable = on

    def train(self, on: bool) -> None:
        self._training = on

    def reload(self) -> None:
        """Its range is no weight, but part of its configuration."""
        self._layer = quantize_layer.QuantizeLayer(
            quantizers.FixedQuantizer.from_config(self._layer.quantizer.get_config())
        )
