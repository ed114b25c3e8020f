"""A Keras model, float or prepared: running it, reading its layers, and converting it."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.models import INPUT, Layer, Wishes
from qconform.adapters.frameworks.tensorflow import device_of, get, with_host_ops
from qconform.adapters.frameworks.tensorflow.models.layers import channels_first, channels_last, from_kernel
from qconform.adapters.frameworks.tensorflow.models.network import float_model, owner
from qconform.adapters.frameworks.tensorflow.models.schemes import Tuning, prepared
from qconform.adapters.frameworks.tensorflow.quantizers.custom import describe_quantizer

CPU_ONLY = "the converter and LiteRT run on the CPU"


def tuning_for(model: list[Layer], wishes: Wishes) -> Tuning:
    products = any(layer.type == "batch_matmul" for layer in model)
    supported_if(not (products and wishes.per_channel), "its ranges run along a kernel's last axis only")
    return Tuning(**vars(wishes))


def predict(call: Call, network: tf_keras.Model, x: Array) -> Array:
    """Keras answers in NumPy, so the evidence is where the weights lie: the ops that read them are placed there."""
    for weights in network.trainable_weights:
        call.ran_on(device_of(weights))
    with with_host_ops():
        return np.asarray(network.predict(x, batch_size=len(x), verbose=0))


class Workflow:
    """Without a `tuning`, the float model."""

    folded = False

    def __init__(
        self, call: Call, model: list[Layer], sample: tuple[int, ...], tuning: Tuning | None, fuse: bool = True
    ) -> None:
        self.call, self.model, self._quantizes = call, model, tuning is not None and not tuning.off
        self.network = float_model(model, sample, fuse)
        if tuning is not None:
            with with_host_ops():
                self.network = prepared(self.network, tuning)
        #: The Keras layers of the input and of each described layer.
        self.parts: dict[str, list[Any]] = {}
        for part in self.network.layers:
            self.parts.setdefault(owner(part), []).append(part)

    @functools.cached_property
    def _tapped(self) -> tf_keras.Model:
        """The same layers, with the output of each."""
        names = [INPUT] * self._quantizes + [layer.name for layer in self.model]
        return tf_keras.Model(
            self.network.input, {f"{name}.y": self.parts[name][-1].get_output_at(-1) for name in names}
        )

    def trace(self, x: Array, training: bool) -> Outputs:
        outputs = self._tapped(tf.constant(channels_last(x)), training=training)
        trace = {name: channels_first(get(self.call, y)) for name, y in outputs.items()}
        for layer in self.model:
            for part in self.parts[layer.name]:
                core = getattr(part, "layer", part)
                if isinstance(core, tf_keras.layers.BatchNormalization):
                    trace[f"{layer.name}.running_mean"] = get(self.call, core.moving_mean)
                    trace[f"{layer.name}.running_var"] = get(self.call, core.moving_variance)
                if self._quantizes and getattr(part, "_weight_vars", None):
                    trace[f"{layer.name}.w"] = self._used_weights(layer, core)
        return trace | self.grids()

    def _used_weights(self, layer: Layer, core: Any) -> Array:
        """A wrapper leaves the quantized kernel in its layer, in place of the variable."""
        kernel = get(self.call, core.depthwise_kernel if hasattr(core, "depthwise_kernel") else core.kernel)
        return kernel if layer.type == "batch_matmul" else from_kernel(kernel, layer.weighted)

    def quantizers(self) -> Iterator[tuple[str, Any, dict[str, tf.Variable]]]:
        """Each one's place, itself and its variables. Of two in one layer's output, the later comes later."""
        for name, parts in self.parts.items() if self._quantizes else ():
            for part in parts:
                for _, quantizer, variables in getattr(part, "_weight_vars", []):
                    yield f"{name}.w", quantizer, variables
                for activation in getattr(part, "_quantize_activations", []):
                    if activation._should_post_quantize():
                        yield f"{name}.y", activation.quantizer, activation._post_activation_vars
                for quantizer in getattr(part, "_output_quantizers", []):
                    yield f"{name}.y", quantizer, part._output_quantizer_vars
                if hasattr(part, "quantizer_vars"):
                    yield f"{name}.y", part.quantizer, part.quantizer_vars

    def grids(self) -> Outputs:
        """As the last pass used them: a quantizer moves its range first, and then quantizes."""
        channels = {f"{layer.name}.w": layer.channels for layer in self.model}
        grids: Outputs = {}
        for place, quantizer, variables in self.quantizers():
            grids |= describe_quantizer(place, quantizer, variables, channels.get(place, 0))
        return grids

    def predict(self, x: Array) -> Array:
        return channels_first(predict(self.call, self.network, channels_last(x)))

    def converted(self) -> bytes:
        converter = tf.lite.TFLiteConverter.from_keras_model(self.network)
        if self._quantizes:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        return bytes(converter.convert())
