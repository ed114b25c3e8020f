"""The workflow of `ImperativeQuantAware`: prepare, train and save, with hooks that read each layer."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import paddle
from paddle import nn
from paddle.nn.quant import lsq, quant_layers
from paddle.quantization import ImperativeQuantAware

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.models import Layer, Wishes, grid, scheme
from qconform.adapters.frameworks.paddle import get, put
from qconform.adapters.frameworks.paddle.models.layers import swap_if_linear
from qconform.adapters.frameworks.paddle.models.network import Network, batch_norms, input_spec, within
from qconform.adapters.frameworks.paddle.models.predictor import trace_int8
from qconform.adapters.frameworks.paddle.quantizers.observers import grid_of_threshold

API = "paddle.quantization.ImperativeQuantAware"
#: Its quantizers have no switch, so fake quantization is off where these stand in for them.
OFF = {"weight_quantize_layer": nn.Identity, "act_quantize_layer": nn.Identity}
LEARNED = {"weight_quantize_type": "channel_wise_lsq_weight", "activation_quantize_type": "lsq_act"}
#: Where a prepared layer keeps the quantizer of each tensor.
_QUANTIZERS: dict[type, dict[str, str]] = {
    quant_layers.QuantizedConv2D: {"x": "_fake_quant_input", "w": "_fake_quant_weight"},
    quant_layers.QuantizedLinear: {"x": "_fake_quant_input", "w": "_fake_quant_weight"},
    quant_layers.QuantizedMatmul: {"x": "_fake_quant_y", "w": "_fake_quant_x"},
    quant_layers.FakeQuantMAOutputScaleLayer: {"y": "_fake_quant_output"},
}


def options_for(wishes: Wishes) -> dict[str, Any]:
    """The arguments of `ImperativeQuantAware`. What is not wished for keeps its default."""
    supported_if(wishes.observer != "minmax", "its activations' quantizers are moving averages or learned")
    supported_if(wishes.symmetric is not False, "its quantizers are all symmetric")
    options: dict[str, Any] = {"weight_bits": wishes.bits, "activation_bits": wishes.bits}
    if wishes.momentum is not None:
        options["moving_rate"] = wishes.momentum
    return options | ({"weight_quantize_type": "channel_wise_abs_max"} if wishes.per_channel else {})


def quantizers(block: nn.Layer) -> dict[str, Any]:
    """The fake quantizers of one block, by the tensor that each is for."""
    found = {
        tensor: getattr(part, attribute)
        for part in within(block, *_QUANTIZERS)
        for tensor, attribute in _QUANTIZERS[type(part)].items()
    }
    unwrapped = {tensor: getattr(part, "_layer", part) for tensor, part in found.items()}  # from an output observer
    return {tensor: part for tensor, part in unwrapped.items() if not isinstance(part, nn.Identity)}


def describe_quantizer(call: Call, place: str, quantizer: Any, channels: int) -> Outputs:
    """The scheme of a fake quantizer, and the grid that it last used."""
    if isinstance(quantizer, (lsq.FakeQuantActLSQPlus, lsq.FakeQuantWeightLSQPlus)):
        scale, by_channel = get(call, quantizer.s), getattr(quantizer, "per_channel", False)
        described = scheme(quantizer.Qn, quantizer.Qp, symmetric=True, per_channel=by_channel, tracking="learned")
    else:
        bits = quantizer._quant_bits
        scale, top = grid_of_threshold(get(call, quantizer._scale), bits)["scale"], 2 ** (bits - 1) - 1
        by_channel = isinstance(quantizer, quant_layers.FakeQuantChannelWiseAbsMax)
        momentum = getattr(quantizer, "_moving_rate", 0.0)
        described = scheme(-top, top, symmetric=True, per_channel=by_channel, tracking="ema", momentum=momentum)
    return {f"{place}_scheme": described, **grid(place, scale, 0, channels)}


class Imperative:
    """Without `options`, the float model."""

    def __init__(self, call: Call, model: list[Layer], options: dict[str, Any] | None = None) -> None:
        self.call, self.model = call, model
        self._workflow = None if options is None else ImperativeQuantAware(**options)
        if options is None or options == OFF:
            self.network = Network(model)
        else:
            shared = {name: options[name] for name in ("activation_bits", "moving_rate") if name in options}
            kind = options.get("activation_quantize_type", "moving_average_abs_max")
            matmul = functools.partial(quant_layers.QuantizedMatmul, activation_quantize_type=kind, **shared)
            self.network = Network(model, marked=True, matmul=matmul)
        if self._workflow is not None:
            self._workflow.quantize(self.network)

    def set_mode(self, training: bool) -> None:
        (self.network.train if training else self.network.eval)()

    def trace(self, x: Array, training: bool) -> Outputs:
        self.set_mode(training)
        with self.reading() as trace, paddle.no_grad():
            self.network(put(self.call, x))
        return trace

    def trace_converted(self, x: Array) -> Outputs:
        with self.saved(x.shape[1:]) as path:
            return trace_int8(self.call, self.model, path, x)

    @contextmanager
    def reading(self, wanted: bool = True) -> Iterator[Outputs]:
        """Yields the trace that a forward pass inside the block fills."""
        trace: Outputs = {}
        with ExitStack() as hooks:

            def after(module: nn.Layer, read: Callable[[paddle.Tensor], Outputs]) -> None:
                hooks.callback(module.register_forward_post_hook(lambda _, inputs, y: trace.update(read(y))).remove)

            for layer, block in zip(self.model, self.network.blocks, strict=True) if wanted else ():
                after(block, functools.partial(self._read_layer, layer, block))
                for tensor, quantizer in quantizers(block).items():
                    after(quantizer, functools.partial(self._read_quantizer, layer, tensor, quantizer))
            yield trace

    def _read_layer(self, layer: Layer, block: nn.Layer, y: paddle.Tensor) -> Outputs:
        tensors = {"y": y}
        for norm in batch_norms(block):
            tensors |= {"running_mean": norm._mean, "running_var": norm._variance}
        return {f"{layer.name}.{name}": get(self.call, tensor) for name, tensor in tensors.items()}

    def _read_quantizer(self, layer: Layer, tensor: str, quantizer: nn.Layer, y: paddle.Tensor) -> Outputs:
        place = f"{layer.name}.{tensor}"
        if tensor != "w":
            return describe_quantizer(self.call, place, quantizer, 0)
        described = describe_quantizer(self.call, place, quantizer, layer.channels)
        return described | {place: swap_if_linear(get(self.call, y))}

    @contextmanager
    def saved(self, sample: tuple[int, ...]) -> Iterator[Path]:
        """Yields the inference model's path, without a suffix. Saving makes the network static, so it comes last."""
        with tempfile.TemporaryDirectory() as folder:
            path, save = (
                Path(folder, "model"),
                self._workflow.save_quantized_model if self._workflow else paddle.jit.save,
            )
            self.network.eval()
            try:
                save(self.network, str(path), input_spec((None, *sample)))
            except Exception as error:  # it quotes the traced source first, and gives its reason last
                raise RuntimeError(f"saving failed: {str(error).strip().splitlines()[-1].strip()}") from error
            finally:
                paddle.disable_static()  # a failure leaves the whole process in static mode
            yield path
