"""A MegEngine model and its quantized form from `quantize_qat` or `quantize`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import megengine
import numpy as np
from megengine import module as modules
from megengine.core.tensor.dtype import _builtin_quant_dtypes
from megengine.module import qat, quantized
from megengine.quantization import Observer
from megengine.quantization.fake_quant import _FakeQuantize

from qconform.adapters.api import Array
from qconform.adapters.live.contract import Limits, Pair, Weight
from qconform.adapters.live.modules import CALL, Enter, Leave, Modules, borrowed, report_calls
from qconform.adapters.live.tree import TreePair

_STUBS = (modules.QuantStub, modules.DequantStub, quantized.QuantStub, quantized.DequantStub)
#: The names under which a fused module holds the layer before its batch norm.
_CORES = ("conv", "conv_transpose2d", "linear")


class MegEngineTensors:
    def is_tensor(self, value: object) -> bool:
        return isinstance(value, megengine.Tensor)

    def tensor(self, array: Array) -> megengine.Tensor:
        return megengine.Tensor(array)

    def copy(self, tensor: megengine.Tensor) -> megengine.Tensor:
        """In-place ops only point a tensor at other memory. A QAT layer rounds its bias by its input's `qparams`."""
        copy = megengine.Tensor(tensor.detach())
        copy.qparams.update(tensor.qparams)
        return copy

    def dequantize(self, tensor: megengine.Tensor) -> megengine.Tensor:
        return tensor.astype("float32") if _stored_limits(tensor) else self.copy(tensor)

    def requantize(self, tensor: megengine.Tensor, like: megengine.Tensor) -> megengine.Tensor:
        copy = tensor.astype(like.dtype) if _stored_limits(like) else self.copy(tensor)
        copy.qparams.update(like.qparams)
        return copy

    def array(self, tensor: megengine.Tensor) -> Array | None:
        return _real(tensor) if _stored_limits(tensor) or np.dtype(tensor.dtype).kind == "f" else None


def _real(tensor: megengine.Tensor) -> Array:
    return np.array(tensor.astype("float32").numpy())


def _stored_limits(tensor: megengine.Tensor) -> Limits | None:
    grid = (np.dtype(tensor.dtype).metadata or {}).get("mgb_dtype", {})
    codes = next((known for known in _builtin_quant_dtypes.values() if known.cname == grid.get("name", "")), None)
    return None if codes is None else Limits.of(grid["scale"], grid.get("zero_point", 0), codes.qmin, codes.qmax)


def _fake_limits(quantizer: Any, qparams: Any) -> Limits | None:
    if not _rounds(quantizer) or qparams is None:
        return None
    zero_point = 0 if qparams.zero_point is None else megengine.Tensor(qparams.zero_point).numpy()
    return Limits.of(megengine.Tensor(qparams.scale).numpy(), zero_point, quantizer.qmin, quantizer.qmax)


def _rounds(quantizer: Any) -> bool:
    return quantizer is not None and bool(quantizer.enabled)


def _fused_core(layer: Any) -> Any:
    """The conv or linear layer of one of MegEngine's modules with a batch norm."""
    own = any(kind.__module__.startswith("megengine.module") and "Bn" in kind.__name__ for kind in type(layer).__mro__)
    return next((vars(layer)[name] for name in _CORES if name in vars(layer)), None) if own else None


class MegEngineModules(Modules):
    framework = f"megengine {megengine.__version__}"
    tensors = MegEngineTensors()
    how_to_quantize = (
        "pass what quantize or quantize_qat returned, with fake quant enabled. They convert only the modules inside "
        "the one that they are given, so put a lone layer in a Sequential"
    )
    how_to_calibrate = "run a batch through the model in training mode first"

    def children(self, module: Any) -> dict[str, Any]:
        if (
            isinstance(module, qat.QATModule | quantized.QuantizedModule | _FakeQuantize)
            or _fused_core(module) is not None
        ):
            return {}
        order = list(vars(module))  # MegEngine sorts the names
        return dict(sorted(module.named_children(), key=lambda child: order.index(child[0].partition(".")[0])))

    def quantizes(self, layer: Any) -> bool:
        if isinstance(layer, qat.QATModule):
            return _rounds(layer.act_fake_quant) or self.quantizes_weights(layer)
        return isinstance(layer, quantized.QuantizedModule) and not isinstance(layer, quantized.DequantStub)

    def quantizes_weights(self, layer: Any) -> bool:
        if isinstance(layer, qat.QATModule):
            return _rounds(layer.weight_fake_quant) and ("weight" in vars(layer) or _fused_core(layer) is not None)
        return isinstance(layer, quantized.QuantizedModule) and vars(layer).get("weight") is not None

    def is_calibrated(self, layer: Any) -> bool:
        observer = vars(layer).get("act_observer")
        return not hasattr(observer, "min_val") or bool(layer.act_observer.min_val <= layer.act_observer.max_val)

    def is_stub(self, module: Any) -> bool:
        return isinstance(module, _STUBS)

    def is_identity(self, layer: Any) -> bool:
        return isinstance(layer, modules.Identity)

    def norm_factors(self, layer: Any) -> Array | None:
        return _real(_factors(layer)).ravel() if getattr(layer, "running_var", None) is not None else None

    def weights(self, layer: Any) -> dict[str, Weight]:
        core = _fused_core(layer)
        weight = vars(layer if core is None else core).get("weight")
        if weight is None or hasattr(layer, "num_features") or weight.ndim < 2:
            return {}
        axis = int("Transpose" in type(layer).__name__) + (weight.ndim == 5)
        if core is not None:
            shape = [weight.shape[0] if weight.ndim == 5 else 1, *[1] * (weight.ndim - 1)]
            shape[axis] = -1
            weight = weight * _factors(layer.bn).reshape(shape)
        if isinstance(layer, qat.QATModule) and _rounds(layer.weight_fake_quant):
            limits = _fake_limits(layer.weight_fake_quant, layer.get_weight_qparams())
            return {"weight": Weight(_real(layer.apply_quant_weight(weight)), limits, axis)}
        return {"weight": Weight(_real(weight), _stored_limits(weight), axis)}

    def limits(self, layer: Any, method: str, output: Any) -> Limits | None:
        if isinstance(layer, qat.QATModule):
            return _fake_limits(layer.act_fake_quant, layer.get_activation_qparams())
        return _stored_limits(output)

    def kind(self, module: Any) -> str:
        family = "qat " * isinstance(module, qat.QATModule) + "quantized " * isinstance(
            module, quantized.QuantizedModule
        )
        return family + type(module).__name__

    @contextmanager
    def watch(self, module: Any, enter: Enter, leave: Leave) -> Iterator[None]:
        """Its hooks are not told of keyword arguments, so those are read from the call of `forward`."""
        given: list[tuple[Any, ...]] = []
        with borrowed([module]):
            first = module.register_forward_pre_hook(lambda _, args: given.append(args))
            module._forward_pre_hooks.move_to_end(first.id, last=False)
            report_calls(
                module,
                "forward",
                CALL,
                lambda method, call: enter(method, call._replace(args=given.pop())),
                lambda _: None,
            )
            module.register_forward_hook(lambda _, args, output: leave(output))
            yield


def _factors(norm: Any) -> megengine.Tensor:
    gamma = 1 if norm.weight is None else norm.weight
    return gamma * (1.0 / megengine.functional.sqrt(norm.running_var + norm.eps))


@contextmanager
def pair(float_model: Any, quantized_model: Any) -> Iterator[Pair]:
    models = (float_model, quantized_model)
    found = list({id(module): module for model in models for module in model.modules()}.values())
    with borrowed(found):
        for module in found:
            _hold_still(module)
        yield TreePair(MegEngineModules(), *models)


def _hold_still(module: Any) -> None:
    """Evaluate, observe nothing, and work on copies of whatever a call may write to."""
    attributes = vars(module)
    attributes["training"] = False
    for name, value in attributes.items():
        if isinstance(value, megengine.Tensor) and not isinstance(value, megengine.Parameter):
            attributes[name] = MegEngineModules.tensors.copy(value)
    if isinstance(module, Observer):
        attributes["forward"] = lambda tensor: tensor  # the histogram and synchronized ones ignore disable()
