"""Preparing a model with tfmot: by its default scheme, or by that scheme with other quantizers in the same places."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import tensorflow_model_optimization as tfmot
import tf_keras
from tensorflow_model_optimization.python.core.quantization.keras import quantizers
from tensorflow_model_optimization.python.core.quantization.keras.default_8bit.default_8bit_quantize_registry import (
    Default8BitQuantizeConfig,
)
from tensorflow_model_optimization.python.core.quantization.keras.quantize_layer import QuantizeLayer
from tf_keras import layers
from tf_keras.utils import legacy

from qconform.adapters.arguments.models import Wishes
from qconform.adapters.frameworks.tensorflow.quantizers.custom import MOMENTUM, AnyMomentum, Learned

QAT = tfmot.quantization.keras
#: The layers that tfmot refuses without a QuantizeConfig: their weights, their activations, and whether the output
#: gets a quantizer. They are set up as it sets up LeakyReLU and Dense.
_UNREGISTERED = {layers.PReLU: ([], [], True), layers.EinsumDense: (["kernel"], ["activation"], False)}


@dataclass(frozen=True)
class Tuning(Wishes):
    """Which quantizers take the place of the default ones."""

    #: tfmot has no switch, but it has a quantizer that does nothing.
    off: bool = False
    learned: bool = False

    @property
    def default(self) -> bool:
        return self == Tuning()

    def for_weights(self, default: Any, layer: layers.Layer) -> Any:
        if self.off:
            return quantizers.NoQuantizer()
        if self.learned:
            return Learned(self.bits, layer.output_shape[-1])
        per_axis = default.per_axis if self.per_channel is None else self.per_channel
        return quantizers.LastValueQuantizer(**default.get_config() | {"num_bits": self.bits, "per_axis": per_axis})

    def for_activations(self, default: Any) -> Any:
        if self.off:
            return quantizers.NoQuantizer()
        if self.learned:
            return Learned(self.bits)
        settings = default.get_config() | {"num_bits": self.bits, "symmetric": bool(self.symmetric)}
        if self.momentum not in (None, MOMENTUM):
            return AnyMomentum(self.momentum, **settings)
        kinds = {"minmax": quantizers.AllValuesQuantizer, "ema": quantizers.MovingAverageQuantizer}
        return kinds.get(self.observer or "", type(default))(**settings)


class TunedConfig(QAT.QuantizeConfig):  # type: ignore[misc,name-defined]
    def __init__(self, default: Any, tuning: Tuning) -> None:
        self._default, self._tuning = default, tuning

    def get_weights_and_quantizers(self, layer: layers.Layer) -> list[Any]:
        pairs = self._default.get_weights_and_quantizers(layer)
        return [(weights, self._tuning.for_weights(quantizer, layer)) for weights, quantizer in pairs]

    def get_activations_and_quantizers(self, layer: layers.Layer) -> list[Any]:
        pairs = self._default.get_activations_and_quantizers(layer)
        return [(activation, self._tuning.for_activations(quantizer)) for activation, quantizer in pairs]

    def get_output_quantizers(self, layer: layers.Layer) -> list[Any]:
        return list(map(self._tuning.for_activations, self._default.get_output_quantizers(layer)))

    def set_quantize_weights(self, layer: layers.Layer, quantize_weights: list[Any]) -> None:
        self._default.set_quantize_weights(layer, quantize_weights)

    def set_quantize_activations(self, layer: layers.Layer, quantize_activations: list[Any]) -> None:
        self._default.set_quantize_activations(layer, quantize_activations)

    def get_config(self) -> dict[str, Any]:
        return {"default": legacy.serialize_keras_object(self._default), "tuning": asdict(self._tuning)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> TunedConfig:
        return cls(legacy.deserialize_keras_object(config["default"]), Tuning(**config["tuning"]))


class _TunedScheme(QAT.default_8bit.Default8BitQuantizeScheme):  # type: ignore[misc,name-defined]
    """It is its own layout transformer: the default one, after which every quantizer is replaced."""

    def __init__(self, tuning: Tuning) -> None:
        super().__init__()
        self._tuning = tuning

    def get_layout_transformer(self) -> _TunedScheme:
        return self

    def apply(self, model: tf_keras.Model, annotated: dict[str, Any]) -> tuple[tf_keras.Model, dict[str, Any]]:
        model, annotated = super().get_layout_transformer().apply(model, annotated)
        registry = self.get_quantize_registry()

        def tuned(layer: layers.Layer) -> layers.Layer:
            if isinstance(layer, QuantizeLayer):
                return QuantizeLayer(self._tuning.for_activations(layer.quantizer), name=layer.name)
            default = annotated[layer.name].get("quantize_config") or registry.get_quantize_config(layer)
            annotated[layer.name] = {"quantize_config": TunedConfig(default, self._tuning)}
            return layer

        return tf_keras.models.clone_model(model, clone_function=tuned), annotated


def scope() -> Any:
    """In which a prepared model can be cloned or loaded."""
    return QAT.quantize_scope({kind.__name__: kind for kind in (AnyMomentum, Learned, TunedConfig)})


def prepared(model: tf_keras.Model, tuning: Tuning) -> tf_keras.Model:
    if tuning.default and not any(type(layer) in _UNREGISTERED for layer in model.layers):
        return QAT.quantize_model(model)

    def annotate(layer: layers.Layer) -> layers.Layer:
        settings = _UNREGISTERED.get(type(layer))
        return QAT.quantize_annotate_layer(layer, settings and Default8BitQuantizeConfig(*settings))

    scheme = QAT.default_8bit.Default8BitQuantizeScheme() if tuning.default else _TunedScheme(tuning)
    with scope():
        return QAT.quantize_apply(tf_keras.models.clone_model(model, clone_function=annotate), scheme)
