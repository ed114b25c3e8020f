"""The eager workflow: fuse, prepare, train and convert, with hooks that read each layer."""

from __future__ import annotations

import copy
import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.models import INPUT, Layer, Wishes, grid
from qconform.adapters.frameworks.torch import get, put
from qconform.adapters.frameworks.torch.models.network import Network, to_fuse
from qconform.adapters.frameworks.torch.models.settings import activation_settings, describe_quantizer, weight_settings

CPU_ONLY = "its integer kernels run on the CPU only"
_INTEGER_MODULES = (quantized.Conv2d, quantized.Linear)


def qconfig_for(call: Call, wishes: Wishes) -> Any:
    """The engine's default, with fused fake quantizers; or for any wish, plain ones."""
    if wishes.default:
        return quantization.get_default_qat_qconfig(call.variant)
    return quantization.QConfig(
        activation=quantization.FakeQuantize.with_args(**activation_settings(quantization, wishes)),
        weight=quantization.FakeQuantize.with_args(dtype=torch.qint8, **weight_settings(quantization, wishes)),
    )


def api(wishes: Wishes) -> str:
    return f"torch.ao.quantization.prepare_qat, {'the default qconfig' if wishes.default else 'FakeQuantize'}"


def graph_api(wishes: Wishes) -> str:
    return f"torchao prepare_qat_pt2e, {'the default settings' if wishes.default else 'FakeQuantize'}"


def prepared(call: Call, model: list[Layer], qconfig: Any, fuse: bool = True) -> Network:
    """`qconfig` may be a list, with one for each layer."""
    network = Network(model)
    if fuse and (groups := to_fuse(model)):
        quantization.fuse_modules_qat(network, groups, inplace=True)
    qconfigs = qconfig if isinstance(qconfig, list) else [qconfig] * len(model)
    network.qconfig = qconfigs[0]
    for layer, block, own in zip(model, network.blocks, qconfigs, strict=True):
        # The integer PReLU takes its slope as one quint8 tensor.
        block.qconfig = own._replace(weight=quantization.MinMaxObserver) if layer.type == "prelu" else own
    return quantization.prepare_qat(network, inplace=True).to(call.device)  # type: ignore[no-any-return]


def converted(network: nn.Module) -> Any:
    return quantization.convert(copy.deepcopy(network).cpu().eval())


def quantized_layers(network: nn.Module) -> int:
    return sum(_is_on(getattr(module, "weight_fake_quant", None)) for module in network.modules())


def integer_layers(network: nn.Module) -> int:
    return sum(isinstance(module, _INTEGER_MODULES) for module in network.modules())


def saved_size(network: nn.Module) -> int:
    file = io.BytesIO()
    torch.save(network.state_dict(), file)
    return file.tell()


def on_the_cpu(call: Call) -> None:
    supported_if(call.device == "cpu", CPU_ONLY)


class Probe:
    """Reads a network, float, prepared or converted. `entry` is its quantize stub, if that lies outside it."""

    def __init__(self, call: Call, model: list[Layer], network: Network, entry: nn.Module | None = None) -> None:
        self._call, self._model, self._network = call, model, network
        self._entry = network.quant if entry is None else entry

    @contextmanager
    def reading(self, wanted: bool = True) -> Iterator[Outputs]:
        """Yields the trace that a forward pass inside the block fills."""
        trace: Outputs = {}
        if not wanted:
            yield trace
            return
        with ExitStack() as hooks:

            def after(module: nn.Module, read: Callable[[torch.Tensor], Outputs]) -> None:
                hooks.enter_context(module.register_forward_hook(lambda module, inputs, y: trace.update(read(y))))

            after(self._entry, self._read_input)
            for layer, block in zip(self._model, self._network.blocks, strict=True):
                after(block, lambda y, layer=layer, block=block: self._read_layer(layer, block, y))  # type: ignore[misc]
                if _is_on(quantizer := getattr(_main(block), "weight_fake_quant", None)):
                    after(quantizer, lambda w, layer=layer, q=quantizer: self._read_weights(layer, q, w))  # type: ignore[misc]
            yield trace

    def _read_input(self, y: torch.Tensor) -> Outputs:
        read = self._read_output(INPUT, self._entry, y)
        return read if len(read) > 1 else {}

    def _read_output(self, name: str, owner: nn.Module, y: torch.Tensor) -> Outputs:
        place, quantizer = f"{name}.y", getattr(owner, "activation_post_process", None)
        if y.is_quantized:
            is_own = not isinstance(owner, (nn.MaxPool2d, nn.Flatten))
            return {
                place: get(self._call, y.dequantize()),
                **(grid(place, y.q_scale(), y.q_zero_point()) if is_own else {}),
            }
        return {
            place: get(self._call, y),
            **(describe_quantizer(self._call, place, quantizer) if _is_on(quantizer) else {}),
        }

    def _read_layer(self, layer: Layer, block: nn.Module, y: torch.Tensor) -> Outputs:
        main = _main(block)
        read = self._read_output(layer.name, main, y)
        for norm in (module for module in block.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)):
            read |= {
                f"{layer.name}.{name}": get(self._call, getattr(norm, name)) for name in ("running_mean", "running_var")
            }
        if layer.has_weights and y.is_quantized:
            read |= self._read_packed(layer, main)
        return read

    def _read_weights(self, layer: Layer, quantizer: nn.Module, w: torch.Tensor) -> Outputs:
        place = f"{layer.name}.w"
        return {place: get(self._call, w), **describe_quantizer(self._call, place, quantizer, layer.channels)}

    def _read_packed(self, layer: Layer, module: nn.Module) -> Outputs:
        place, w, bias = f"{layer.name}.w", module.weight(), module.bias()
        if w.qscheme() == torch.per_tensor_affine:
            parameters = w.q_scale(), w.q_zero_point()
        else:
            parameters = w.q_per_channel_scales().numpy(), w.q_per_channel_zero_points().numpy()
        return {
            f"{layer.name}.integer": np.array(int(isinstance(module, _INTEGER_MODULES))),
            **grid(place, *parameters, layer.channels),
            place: get(self._call, w.dequantize()),
            **({} if bias is None else {f"{layer.name}.bias": get(self._call, bias)}),
        }


def _main(block: nn.Module) -> nn.Module:
    return block.functional if hasattr(block, "functional") else block.parts[0]


def _is_on(quantizer: Any) -> bool:
    return isinstance(quantizer, quantization.FakeQuantizeBase) and bool(quantizer.fake_quant_enabled[0])


class Eager:
    """Without a `qconfig`, the float model."""

    def __init__(self, call: Call, model: list[Layer], qconfig: Any = None, fuse: bool = True) -> None:
        self._call, self._model = call, model
        self.network = Network(model).to(call.device) if qconfig is None else prepared(call, model, qconfig, fuse)

    @property
    def first_quantizer(self) -> nn.Module:
        return self.network.quant.activation_post_process

    def set_mode(self, training: bool) -> None:
        self.network.train(training)

    def forward(self, x: Array, traced: bool, network: Network | None = None) -> tuple[torch.Tensor, Outputs]:
        network = network or self.network
        with Probe(self._call, self._model, network).reading(traced) as trace:
            return network(put(self._call, x)), trace

    def trace(self, x: Array, training: bool) -> Outputs:
        self.set_mode(training)
        if not training:
            self.network.apply(quantization.disable_observer)
        with torch.no_grad():
            return self.forward(x, traced=True)[1]

    def trace_converted(self, x: Array) -> Outputs:
        return self.converted(x)[1]

    def converted(self, x: Array) -> tuple[nn.Module, Outputs]:
        network = converted(self.network)
        return network, self.forward(x, True, network)[1]

    def quantized_layers(self) -> int:
        return quantized_layers(self.network)

    def file_size(self) -> int:
        return saved_size(converted(self.network) if self.quantized_layers() else self.network)
