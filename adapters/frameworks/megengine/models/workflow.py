"""`quantize_qat` and `quantize`, and reading each layer of what they return."""

from __future__ import annotations

import io
from functools import partial
from typing import Any

import megengine
import megengine.module as M
import numpy as np
from megengine import quantization
from megengine.core.tensor import dtype as dtypes
from megengine.module import qat, quantized
from megengine.quantization.quantize import quantize, quantize_qat

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.models import INPUT, Layer, Wishes, grid, scheme
from qconform.adapters.frameworks.megengine import code_type, get, put
from qconform.adapters.frameworks.megengine.models.network import InFloat, Network

API = "megengine.quantization.quantize_qat"


def qconfig_for(wishes: Wishes) -> Any:
    supported_if(not wishes.per_channel, "its observers keep one range a tensor")
    supported_if(wishes.symmetric is not False, "its integer modules take symmetric activations")
    if wishes.default:
        return quantization.ema_fakequant_qconfig
    top = 2 ** (wishes.bits - 1) - 1
    weights, activations = code_type("int8", -top, top), code_type("int8", -top - 1, top)
    observer = quantization.ExponentialMovingAverageObserver
    if wishes.observer == "minmax":
        observer = quantization.MinMaxObserver
    elif wishes.momentum is not None:
        observer = partial(observer, momentum=wishes.momentum)
    return quantization.QConfig(
        weight_observer=partial(quantization.MinMaxObserver, dtype=weights),
        act_observer=partial(observer, dtype=activations),
        weight_fake_quant=partial(quantization.FakeQuantize, dtype=weights),
        act_fake_quant=partial(quantization.FakeQuantize, dtype=activations),
    )


class Workflow:
    """Without a `qconfig`, the float model."""

    def __init__(self, call: Call, model: list[Layer], qconfig: Any = None) -> None:
        self._call, self._model = call, model
        self.network = Network(model) if qconfig is None else quantize_qat(Network(model), qconfig=qconfig)

    def trace(self, x: Array, training: bool) -> Outputs:
        self.network.train(training)
        return self.forward(x, traced=True)[1]

    def forward(self, x: Array, traced: bool) -> tuple[megengine.Tensor, Outputs]:
        if not traced:
            return self.network(put(self._call, x)), {}
        trace: Outputs = {}
        hooks = [
            block.weight_fake_quant.register_forward_hook(partial(self._read_weights, trace, layer))
            for layer, block in zip(self._model, self.network.blocks, strict=True)
            if _is_on(block, "weight")
        ]
        values = self.network.each(put(self._call, x))
        for hook in hooks:
            hook.remove()
        if _is_on(self.network.quant, "act"):
            trace |= {f"{INPUT}.y": get(self._call, values[0]), **self._read(f"{INPUT}.y", self.network.quant, "act")}
        for layer, block, y in zip(self._model, self.network.blocks, values[1:], strict=True):
            owner = block.quant if isinstance(block, InFloat) else block
            trace[f"{layer.name}.y"] = get(self._call, y)
            trace |= self._read(f"{layer.name}.y", owner, "act") | self._read(f"{layer.name}.w", owner, "weight", layer)
            for name in ("running_mean", "running_var") * layer.batch_norm:
                trace[f"{layer.name}.{name}"] = get(self._call, getattr(block.bn, name)).ravel()
        return values[-1], trace

    def _read_weights(self, trace: Outputs, layer: Layer, module: M.Module, inputs: Any, w: megengine.Tensor) -> None:
        trace[f"{layer.name}.w"] = get(self._call, w).reshape(layer.tensors["w"].shape)

    def _read(self, place: str, module: M.Module, role: str, layer: Layer | None = None) -> Outputs:
        if not _is_on(module, role):
            return {}
        observer, quantizer = getattr(module, f"{role}_observer"), getattr(module, f"{role}_fake_quant")
        scale = get(self._call, (observer or quantizer).get_qparams().scale)
        averages = isinstance(observer, quantization.ExponentialMovingAverageObserver)
        described = scheme(
            quantizer.qmin,
            quantizer.qmax,
            symmetric=True,
            per_channel=scale.ndim > 1,
            tracking="learned" if observer is None else "ema" if averages else "minmax",
            momentum=round(observer.momentum.item(), 7) if averages else 0.0,
        )
        return {f"{place}_scheme": described, **grid(place, scale, 0, layer.channels if layer else 0)}

    def converted(self) -> Network:
        """The integer model. The prepared one is used up."""
        self.network.eval()
        network: Network = quantize(self.network)
        network.eval()
        return network

    def trace_converted(self, x: Array) -> Outputs:
        network = self.converted()
        values = network.each(put(self._call, x))
        trace = {f"{INPUT}.y": self._real(values[0]), **grid(f"{INPUT}.y", _scale(values[0]), 0)}
        for layer, block, given, y in zip(self._model, network.blocks, values, values[1:], strict=False):
            trace[f"{layer.name}.y"] = self._real(y)
            if layer.type not in ("max_pool", "flatten"):
                trace |= grid(f"{layer.name}.y", _scale(y), 0)
            if layer.has_weights:
                trace |= self._read_stored(layer, block, _scale(given))
        return trace

    def _read_stored(self, layer: Layer, block: M.Module, x_scale: float) -> Outputs:
        """A module keeps its bias as floats, and casts it to int32 in each call."""
        w, name = block.weight, layer.name
        read = {f"{name}.integer": np.array(int(is_integer(block))), **grid(f"{name}.w", _scale(w), 0, layer.channels)}
        read[f"{name}.w"] = self._real(w).reshape(layer.tensors["w"].shape)
        if block.bias is not None:
            codes = get(self._call, block.bias.astype(dtypes.qint32(x_scale * _scale(w))))
            read[f"{name}.bias"] = np.resize(np.array(codes.tolist(), np.float64), layer.channels) * x_scale * _scale(w)
        return read

    def _real(self, codes: megengine.Tensor) -> Array:
        return get(self._call, codes.astype("float32"))

    def file_size(self) -> int:
        file = io.BytesIO()
        megengine.save((self.converted() if quantized_layers(self.network) else self.network).state_dict(), file)
        return file.tell()


def _is_on(module: M.Module, role: str) -> bool:
    quantizer = getattr(module, f"{role}_fake_quant", None)
    return isinstance(module, qat.QATModule) and quantizer is not None and bool(quantizer.enabled)


def _scale(codes: megengine.Tensor) -> float:
    return float(dtypes.get_scale(codes.dtype))


def is_integer(block: M.Module) -> bool:
    weight = getattr(block, "weight", None)
    return isinstance(block, quantized.QuantizedModule) and weight is not None and dtypes.is_quantize(weight.dtype)


def quantized_layers(network: Network) -> int:
    return sum(_is_on(block, "weight") for block in network.blocks)
