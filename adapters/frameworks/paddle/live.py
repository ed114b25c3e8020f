"""A Paddle model and its quantized form from `QAT`, `PTQ` or `ImperativeQuantAware`, converted or not.

These layers quantize their input and their weight, and leave their output in float.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.nn.quant import lsq, quant_layers, stub
from paddle.nn.quant.format import LinearQuanterDequanter
from paddle.quantization import BaseObserver, BaseQuanter
from paddle.quantization.wrapper import ObserveWrapper

from qconform.adapters.api import Array
from qconform.adapters.live.contract import Arguments, Limits, Pair, Weight
from qconform.adapters.live.modules import CALL, Enter, Leave, Modules, borrowed
from qconform.adapters.live.tree import TreePair

_LEARNED = (lsq.FakeQuantActLSQPlus, lsq.FakeQuantWeightLSQPlus)
_QUANTIZERS = (
    BaseQuanter,
    LinearQuanterDequanter,
    quant_layers.FakeQuantAbsMax,
    quant_layers.FakeQuantChannelWiseAbsMax,
    quant_layers.FakeQuantMovingAverageAbsMax,
    *_LEARNED,
)
_OUTPUT_WRAPPERS = (quant_layers.MAOutputScaleLayer, quant_layers.FakeQuantMAOutputScaleLayer)
_WEIGHT_SLOTS = ("weight_quanter", "_fake_quant_weight")
_INPUT_SLOTS = ("activation_quanter", "_fake_quant_input", "_observer")
_FAR = 1e20


class PaddleTensors:
    def is_tensor(self, value: object) -> bool:
        return isinstance(value, paddle.Tensor)

    def tensor(self, array: Array) -> paddle.Tensor:
        return paddle.to_tensor(array)

    def copy(self, tensor: paddle.Tensor) -> paddle.Tensor:
        return tensor.detach().clone()

    def dequantize(self, tensor: paddle.Tensor) -> paddle.Tensor:
        return self.copy(tensor)

    def requantize(self, tensor: paddle.Tensor, like: paddle.Tensor) -> paddle.Tensor:
        return self.copy(tensor)

    def array(self, tensor: paddle.Tensor) -> Array | None:
        return _real(tensor) if paddle.is_floating_point(tensor) else None


def _real(tensor: paddle.Tensor) -> Array:
    return np.array((tensor if tensor.dtype == paddle.float64 else tensor.astype("float32")).numpy())


def _rounds(layer: Any) -> bool:
    return isinstance(layer, _QUANTIZERS) and not isinstance(layer, BaseObserver)


def _core(layer: Any) -> Any:
    """The layer inside the wrappers that observe or quantize around it."""
    if isinstance(layer, _OUTPUT_WRAPPERS):
        return _core(layer._layer)
    return _core(layer._observed) if isinstance(layer, ObserveWrapper) else layer


def _slot(layer: Any, names: tuple[str, ...]) -> Any:
    """The quantizer under one of these names. A custom one may be any layer."""
    found = (layer._sub_layers.get(name) for name in names)
    return next((part for part in found if part is not None and not isinstance(part, BaseObserver)), None)


def _limits(quantizer: Any, like: paddle.Tensor) -> Limits | None:
    """The ends of a grid, found by asking for values far beyond them."""
    ends: tuple[float, float] = (-_FAR, _FAR)
    if isinstance(quantizer, LinearQuanterDequanter):
        quantizer = quantizer._dequanter
        ends = (quantizer._qmin, quantizer._qmax)
    bits = next(filter(None, (vars(quantizer).get(name) for name in ("_bit_length", "_quant_bits", "bits"))), None)
    if not isinstance(bits, int):
        return None
    low, high = (_real(quantizer(paddle.full_like(like, end))) for end in ends)
    return Limits(low, high, 2**bits - 1)


class PaddleModules(Modules):
    framework = f"paddle {paddle.__version__}"
    tensors = PaddleTensors()
    how_to_quantize = "pass what QAT.quantize or PTQ.convert returned, or a model after ImperativeQuantAware.quantize"
    how_to_calibrate = "run a batch through the model in training mode first"

    def children(self, module: Any) -> dict[str, Any]:
        slots = module._sub_layers.keys() & {*_WEIGHT_SLOTS, *_INPUT_SLOTS}
        if slots or _core(module) is not module or isinstance(module, (*_QUANTIZERS, nn.layer.rnn.RNNBase)):
            return {}
        return {name: child for name, child in module._sub_layers.items() if child is not None}

    def quantizes(self, layer: Any) -> bool:
        return self.quantizes_weights(layer) or any(map(_rounds, layer.sublayers(include_self=True)))

    def quantizes_weights(self, layer: Any) -> bool:
        return _slot(_core(layer), _WEIGHT_SLOTS) is not None

    def is_calibrated(self, layer: Any) -> bool:
        quantizers = list(filter(_rounds, layer.sublayers(include_self=True)))
        # A moving average starts with a count of 1, and a learned scale counts its calls.
        fresh = [float(part._state) == 1 for part in quantizers if "_state" in part._parameters]
        return not any(fresh) and all(part.init_state for part in quantizers if isinstance(part, _LEARNED))

    def is_stub(self, module: Any) -> bool:
        return isinstance(_core(module), (stub.Stub, stub.QuanterStub, quant_layers.QuantStub, *_QUANTIZERS))

    def is_identity(self, layer: Any) -> bool:
        return type(_core(layer)).__name__ == "Identity"

    def norm_factors(self, layer: Any) -> Array | None:
        if "_variance" not in layer._parameters:
            return None
        gamma = 1 if layer.weight is None else layer.weight
        return _real(gamma / paddle.sqrt(layer._variance + layer._epsilon))

    def weights(self, layer: Any) -> dict[str, Weight]:
        layer = _core(layer)
        weight = layer._parameters.get("weight")
        if weight is None or weight.ndim < 2:
            return {}
        axis = int(weight.ndim == 2 or "Transpose" in type(layer).__name__)
        if (quantizer := _slot(layer, _WEIGHT_SLOTS)) is None:
            return {"weight": Weight(_real(weight), axis=axis)}
        if (prepare := layer._sub_layers.get("_weight_preprocess")) is not None:
            weight = prepare(weight)
        return {"weight": Weight(_real(quantizer(weight)), _limits(quantizer, weight), axis)}

    def limits(self, layer: Any, method: str, output: Any) -> Limits | None:
        quantizer = layer if _rounds(layer) else _slot(layer, ("_fake_quant_output",))
        if isinstance(layer, ObserveWrapper) and not layer._observe_input:
            quantizer = _slot(layer, ("_observer",))
        return None if quantizer is None else _limits(quantizer, output)

    def input_limits(self, layer: Any, tensor: Any) -> Limits | None:
        holder = layer if isinstance(layer, ObserveWrapper) else _core(layer)
        quantizer = _slot(holder, _INPUT_SLOTS) if vars(holder).get("_observe_input", True) else None
        return None if quantizer is None or "_act_preprocess" in holder._sub_layers else _limits(quantizer, tensor)

    def kind(self, module: Any) -> str:
        return type(_core(module)).__name__

    @contextmanager
    def watch(self, module: Any, enter: Enter, leave: Leave) -> Iterator[None]:
        with borrowed([module]):
            module.register_forward_pre_hook(
                lambda _, args, kwargs: enter(CALL, Arguments(args, kwargs)), prepend=True, with_kwargs=True
            )
            module.register_forward_post_hook(lambda _, args, output: leave(output))
            yield


@contextmanager
def pair(float_model: Any, quantized_model: Any) -> Iterator[Pair]:
    models = (float_model, quantized_model)
    layers = list({id(layer): layer for model in models for layer in model.sublayers(include_self=True)}.values())
    if not paddle.in_dynamic_mode() or any(_is_static(layer) for layer in layers):
        raise ValueError(
            "a static graph hides its layers; pass the models from before jit.to_static or jit.save, in dynamic mode"
        )
    with borrowed(layers), paddle.no_grad():
        for layer in layers:
            _hold_still(layer)
        yield TreePair(PaddleModules(), *models)


def _is_static(layer: Any) -> bool:
    return isinstance(layer, paddle.jit.TranslatedLayer) or type(layer.forward).__name__.endswith("StaticFunction")


def _hold_still(layer: Any) -> None:
    """Evaluate, and work on copies of whatever a call may write to."""
    vars(layer)["training"] = False  # eval() would also switch the whole process's tracer
    for held in (layer._parameters, layer._buffers):
        for name, tensor in held.items():
            if tensor is not None and (tensor.stop_gradient or isinstance(layer, _QUANTIZERS)):
                held[name] = copy.deepcopy(tensor)
    if isinstance(layer, _LEARNED) and layer.init_state:
        vars(layer)["init_state"] = max(layer.init_state, layer.batch_init)  # its warm-up goes on in evaluation too
