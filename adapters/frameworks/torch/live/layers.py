"""torch's float, fake-quantized and converted modules, as `qconform.live` reads them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.ao.nn import quantizable
from torch.ao.nn.intrinsic import _FusedModule
from torch.ao.nn.quantized import DeQuantize, FloatFunctional, FXFloatFunctional, QFunctional, Quantize
from torch.ao.quantization import DeQuantStub, QuantStub
from torch.fx import GraphModule
from torch.nn.modules.batchnorm import _BatchNorm

from qconform.adapters.api import Array, broadcastable
from qconform.adapters.frameworks.torch.live.tensors import TorchTensors, is_from, real, stored_limits
from qconform.adapters.live.contract import Arguments, Limits, Tensors, Weight
from qconform.adapters.live.modules import CALL, Enter, Leave, Modules, borrowed, report_calls

_FUNCTIONALS = (FloatFunctional, FXFloatFunctional, QFunctional)
_METHODS = ("add", "add_scalar", "add_relu", "mul", "mul_scalar", "cat", "matmul")
#: A converted module has one of these if it has quantized weights.
_PACKED = (
    "_packed_params",
    "_all_weight_values",
    "_packed_weight_ih",
    "weight_scale",
    "get_flat_weights",
    "set_weight",
)
#: Children that are part of a layer.
_PARTS = {
    "activation_post_process",
    "weight_fake_quant",
    "parametrizations",
    "activation_fake_quantizer",
    "weight_fake_quantizer",
}


def is_fake_quantizer(module: Any) -> bool:
    """By its switch, since torchao has classes of its own."""
    return hasattr(module, "fake_quant_enabled")


def is_observer(module: Any) -> bool:
    """An observer, or a fake quantizer."""
    return hasattr(module, "calculate_qparams")


def rounds(module: Any) -> bool:
    return is_fake_quantizer(module) and bool(module.fake_quant_enabled.any())


def fake_limits(quantizer: Any, rank: int) -> Limits | None:
    if not rounds(quantizer):
        return None
    axis = quantizer.ch_axis if quantizer.scale.numel() > 1 else None
    scale, zero_point = (broadcastable(real(part), rank, axis) for part in (quantizer.scale, quantizer.zero_point))
    return Limits.of(scale, zero_point, quantizer.quant_min, quantizer.quant_max)


def norm_factors(variance: torch.Tensor, gamma: torch.Tensor | None, eps: float) -> Array:
    return real((1 if gamma is None else gamma) / torch.sqrt(variance + eps))


def _is_converted(module: Any) -> bool:
    packages = ("quantized", "intrinsic.quantized", "sparse.quantized")
    converted = any(is_from(type(module), f"torch.ao.nn.{package}") for package in packages)
    return converted and not isinstance(module, FloatFunctional | FXFloatFunctional | DeQuantize)


def is_quantized_graph(module: Any) -> bool:
    """Whether it is an FX or PT2E graph that quantizes anything."""
    if not isinstance(module, GraphModule):
        return False
    called = (str(node.target) for node in module.graph.nodes if node.op == "call_function")
    return any("quantize" in name for name in called) or any(_is_converted(m) or rounds(m) for m in module.modules())


class TorchModules(Modules):
    framework = f"torch {torch.__version__}"
    tensors: Tensors = TorchTensors()
    how_to_quantize = "pass what convert, convert_fx, prepare_qat or quantize_dynamic returned, with fake quant enabled"
    how_to_calibrate = "run a batch through the model with its observers on first"

    def children(self, module: Any) -> dict[str, Any]:
        whole = isinstance(module, _FusedModule) or is_from(type(module), "torch.ao.nn") or is_observer(module)
        if whole or is_quantized_graph(module):
            return {}
        return {name: child for name, child in module._modules.items() if child is not None and name not in _PARTS}

    def quantizes(self, layer: Any) -> bool:
        inside = any(_is_converted(part) or rounds(part) for part in layer.modules())
        by_torchao = getattr(layer, "activation_fake_quantizer", None) is not None
        return inside or by_torchao or self.quantizes_weights(layer) or is_quantized_graph(layer)

    def quantizes_weights(self, layer: Any) -> bool:
        if getattr(layer, "weight_fake_quantizer", None) is not None:
            return True
        return any(
            rounds(getattr(part, "weight_fake_quant", None))
            or is_from(type(part._parameters.get("weight")), "torchao")
            or (_is_converted(part) and any(hasattr(part, name) for name in _PACKED))
            for part in layer.modules()
        )

    def is_calibrated(self, layer: Any) -> bool:
        observers = [part.activation_post_process for part in layer.modules() if rounds(part) and _is_observed(part)]
        return all(observer.min_val.numel() and not observer.min_val.isposinf().all() for observer in observers)

    def is_stub(self, module: Any) -> bool:
        return isinstance(module, QuantStub | DeQuantStub | Quantize | DeQuantize) or is_observer(module)

    def is_identity(self, layer: Any) -> bool:
        return isinstance(layer, nn.Identity)

    def norm_factors(self, layer: Any) -> Array | None:
        if not isinstance(layer, _BatchNorm) or layer.running_var is None:
            return None
        return norm_factors(layer.running_var, layer.weight, layer.eps)

    def weights(self, layer: Any) -> dict[str, Weight]:
        if isinstance(layer, _FusedModule) and hasattr(type(layer), "__getitem__") and "0" in layer._modules:
            found = self.weights(layer[0])
            factors = self.norm_factors(layer[1]) if len(layer) > 1 else None
            return {name: weight if factors is None else weight.folded(factors) for name, weight in found.items()}
        axis = int(getattr(layer, "transposed", False))
        if hasattr(layer, "get_quantized_weight"):  # a reference module
            tensors = {"weight": layer.get_quantized_weight()}
        elif hasattr(layer, "get_quantized_weight_ih"):
            tensors = {"weight_ih": layer.get_quantized_weight_ih(), "weight_hh": layer.get_quantized_weight_hh()}
        elif hasattr(layer, "get_flat_weights"):
            tensors = dict(zip(layer._flat_weights_names, layer.get_flat_weights(), strict=True))
        elif _is_converted(layer) and hasattr(layer, "get_weight"):
            tensors = layer.get_weight()
        elif isinstance(layer, quantizable.LSTM):
            tensors = _static_lstm_weights(layer)
        elif callable(getattr(layer, "weight", None)):
            tensors = {"weight": layer.weight()}
        elif isinstance(layer, nn.RNNBase | nn.RNNCellBase):
            tensors = dict(layer.named_parameters(recurse=False))
        elif isinstance(getattr(layer, "weight", None), torch.Tensor):
            if hasattr(layer, "weight_fake_quant"):
                return {"weight": self._trained_weight(layer)}
            quantizer = getattr(layer, "weight_fake_quantizer", None)
            tensors = {"weight": layer.weight if quantizer is None else quantizer(layer.weight)}
            if layer.weight.ndim < 2 and not isinstance(layer, nn.PReLU) and not layer.weight.is_quantized:
                return {}
        else:
            return {}
        wanted = {name: tensor for name, tensor in tensors.items() if name.startswith("weight")}
        return {name: Weight(real(tensor), stored_limits(tensor), axis) for name, tensor in wanted.items()}

    def _trained_weight(self, layer: Any) -> Weight:
        """A QAT module quantizes its weight anew on each call, after folding its batch norm."""
        weight = layer.weight.detach()
        if (norm := getattr(layer, "bn", None)) is not None:
            factors = norm.weight / torch.sqrt(norm.running_var + norm.eps)
            weight = weight * factors.reshape(-1, *[1] * (weight.ndim - 1))
        values = real(layer.weight_fake_quant(weight))
        return Weight(values, fake_limits(layer.weight_fake_quant, weight.ndim))

    def limits(self, layer: Any, method: str, output: Any) -> Limits | None:
        if output.is_quantized or method.endswith("_scalar"):
            return stored_limits(output)
        quantizer = layer if is_fake_quantizer(layer) else getattr(layer, "activation_post_process", None)
        return fake_limits(quantizer, output.ndim)

    def kind(self, module: Any) -> str:
        if isinstance(module, GraphModule):
            return "GraphModule"
        package, name = type(module).__module__, type(module).__name__
        family = next((word for word in ("dynamic", "reference", "qat") if f".{word}." in package), "")
        if not family and _is_converted(module) and not isinstance(module, QFunctional | Quantize):
            family = "quantized"
        return f"{family} {name}" if family and package.startswith("torch") else name

    @contextmanager
    def watch(self, module: Any, enter: Enter, leave: Leave) -> Iterator[None]:
        with borrowed([module]):
            if isinstance(module, _FUNCTIONALS):
                for method in _METHODS:
                    report_calls(module, method, method, enter, leave)
            else:
                module.register_forward_pre_hook(
                    lambda _, args, kwargs: enter(CALL, Arguments(args, kwargs)), prepend=True, with_kwargs=True
                )
                module.register_forward_hook(lambda _, args, output: leave(output))
            yield


def _static_lstm_weights(lstm: Any) -> dict[str, torch.Tensor]:
    """A statically quantized LSTM keeps each matrix in a linear layer. These are named as `nn.LSTM` names them."""
    found = {}
    for depth, layer in enumerate(lstm.layers):
        for direction, suffix in (("layer_fw", ""), ("layer_bw", "_reverse"))[: 1 + lstm.bidirectional]:
            cell = getattr(layer, direction).cell
            for name, gates in (("ih", cell.igates), ("hh", cell.hgates)):
                if callable(getattr(gates, "weight", None)):
                    found[f"weight_{name}_l{depth}{suffix}"] = gates.weight()
    return found


def _is_observed(quantizer: Any) -> bool:
    """Whether its grid comes from its observer, rather than being learned or set by hand."""
    learned = isinstance(quantizer.scale, nn.Parameter)
    return hasattr(quantizer.activation_post_process, "min_val") and not learned and bool((quantizer.scale == 1).all())
