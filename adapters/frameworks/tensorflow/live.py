"""A Keras model and its quantization-aware form from tfmot. The converted model is a TFLite file, not a live model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from qconform.adapters.api import Array
from qconform.adapters.live.contract import Arguments, Limits, Pair, Weight
from qconform.adapters.live.modules import CALL, Enter, Leave, Modules, borrowed, report_calls
from qconform.adapters.live.tree import TreePair

_FAR = 1e20


class KerasTensors:
    """They never change and are never quantized, so each is its own copy."""

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, tf.Tensor | tf.Variable)

    def tensor(self, array: Array) -> tf.Tensor:
        return tf.constant(array)

    def copy(self, tensor: tf.Tensor) -> tf.Tensor:
        return tensor

    def dequantize(self, tensor: tf.Tensor) -> tf.Tensor:
        return tensor

    def requantize(self, tensor: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        return tensor

    def array(self, tensor: tf.Tensor) -> Array | None:
        return _real(tensor) if tensor.dtype.is_floating else None


def _real(tensor: Any) -> Array:
    return np.array((tensor if tensor.dtype == tf.float64 else tf.cast(tensor, tf.float32)).numpy())


def _is_a(layer: Any, *names: str) -> bool:
    """By name, since importing tfmot would switch the user's process to another Keras."""
    return any(kind.__name__ in names for kind in type(layer).__mro__)


def _core(layer: Any) -> Any:
    return layer.layer if _is_a(layer, "QuantizeWrapper", "QuantizeAnnotate") else layer


def _short(variable: Any) -> str:
    return str(variable.name).partition(":")[0].rpartition("/")[2]


def _output_quantizer(layer: Any) -> tuple[Any, Any] | None:
    """The quantizer that comes last, and its variables. A sigmoid or softmax has one before it, and none after."""
    if _is_a(layer, "QuantizeLayer"):
        return (layer.quantizer, layer.quantizer_vars) if layer.quantizer else None
    if getattr(layer, "_output_quantizers", None):
        return layer._output_quantizers[0], layer._output_quantizer_vars
    activations = getattr(layer, "_quantize_activations", [])
    if len(activations) == 1 and activations[0]._should_post_quantize():
        return activations[0].quantizer, activations[0]._post_activation_vars
    return None


def _limits(quantizer: Any, variables: Any, like: Any) -> Limits | None:
    """The ends of a grid, found by asking for values far beyond them."""
    if not hasattr(quantizer, "num_bits"):
        return None
    low, high = (_real(quantizer(tf.fill(like.shape, end), False, weights=variables)) for end in (-_FAR, _FAR))
    return Limits(low, high, 2**quantizer.num_bits - 1 - getattr(quantizer, "narrow_range", False))


class KerasModules(Modules):
    framework = f"tensorflow {tf.__version__}"
    tensors = KerasTensors()
    how_to_quantize = "pass what tfmot's quantize_model or quantize_apply returned"
    how_to_calibrate = "fit the model, or call it on a batch with training=True, first"

    def children(self, module: Any) -> dict[str, Any]:
        layers = module.layers if _is_a(module, "Model") else []
        return {_core(layer).name: layer for layer in layers if not _is_a(layer, "InputLayer")}

    def quantizes(self, layer: Any) -> bool:
        activations = getattr(layer, "_quantize_activations", [])
        before = any(activation._should_pre_quantize() for activation in activations)
        return before or self.quantizes_weights(layer) or _output_quantizer(layer) is not None

    def quantizes_weights(self, layer: Any) -> bool:
        return bool(getattr(layer, "_weight_vars", None))

    def is_calibrated(self, layer: Any) -> bool:
        """A range is (0, 0) at first for the input, and (-6, 6) elsewhere."""
        ranges = [variables for _, _, variables in getattr(layer, "_weight_vars", [])]
        if not ranges and (found := _output_quantizer(layer)):
            ranges = [found[1]]
        ends = [(_real(pair["min_var"]), _real(pair["max_var"])) for pair in ranges if pair and "min_var" in pair]
        return not any(np.all(low == -start) and np.all(high == start) for low, high in ends for start in (0, 6))

    def is_stub(self, module: Any) -> bool:
        return _is_a(module, "QuantizeLayer")

    def weights(self, layer: Any) -> dict[str, Weight]:
        if not _is_a(layer, "QuantizeWrapper"):
            return {_short(weight): Weight(_real(weight)) for weight in _core(layer).weights if len(weight.shape) > 1}
        return {
            _short(weight): Weight(_real(quantizer(weight, False, weights=ends)), _limits(quantizer, ends, weight))
            for weight, quantizer, ends in layer._weight_vars
        }

    def limits(self, layer: Any, method: str, output: Any) -> Limits | None:
        found = _output_quantizer(layer)
        return None if found is None else _limits(*found, output)

    def kind(self, module: Any) -> str:
        return "qat " * _is_a(module, "QuantizeWrapper") + type(_core(module)).__name__

    def run(self, model: Any, batch: Arguments) -> Any:
        inputs = batch.kwargs or (batch.args[0] if len(batch.args) == 1 else list(batch.args))
        expected = len(model.inputs or ()) if hasattr(model, "inputs") else 0
        if expected and not batch.kwargs and len(tf.nest.flatten(inputs)) != expected:
            raise ValueError(
                f"a batch has {len(tf.nest.flatten(inputs))} items, and the model takes {expected}; "
                "leave out any labels, as in (x for x, _ in dataset)"
            )
        return model(inputs, training=False)

    @contextmanager
    def watch(self, module: Any, enter: Enter, leave: Leave) -> Iterator[None]:
        with borrowed([module], containers=False):
            report_calls(module, "call", CALL, enter, leave)
            yield


@contextmanager
def pair(float_model: Any, quantized_model: Any) -> Iterator[Pair]:
    models = (float_model, quantized_model)
    if any(kind.__module__.startswith("keras.") and hasattr(kind, "quantize") for kind in map(type, models)):
        raise ValueError("tfmot quantizes tf_keras models, not those of Keras 3; build both models with tf_keras")
    if not all(model.built for model in models):
        raise ValueError("a model has no weights yet; call it on a batch first")
    layers = list({id(layer): layer for model in models for layer in model._flatten_layers()}.values())
    # Inference leaves variables alone, except in stateful RNNs and in layers that were told to train always.
    states = [state for layer in layers if vars(layer).get("_stateful") for state in getattr(layer, "states", ())]
    changing = [*states, *(weight for model in models for weight in model.non_trainable_weights)]
    saved = [(variable, variable.numpy()) for variable in tf.nest.flatten(changing) if variable is not None]
    activations = [activation for layer in layers for activation in getattr(layer, "_quantize_activations", [])]
    try:
        with borrowed([*layers, *activations], containers=False):
            yield TreePair(KerasModules(), *models)
    finally:
        for variable, value in saved:
            if not np.array_equal(variable.numpy(), value):
                variable.assign(value)
