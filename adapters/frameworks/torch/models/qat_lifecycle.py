from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn.intrinsic import qat

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.models import Layer, Wishes
from qconform.adapters.drivers.devices import NO_DEVICE
from qconform.adapters.drivers.lifecycle import LEARNING_RATE, UNKNOWN, Fit, State, differ, lifecycle, refusal
from qconform.adapters.frameworks.torch import get, put, reloaded, select
from qconform.adapters.frameworks.torch.models.eager import CPU_ONLY, Eager, converted, integer_layers, on_the_cpu
from qconform.adapters.frameworks.torch.models.network import Network, to_fuse
from qconform.adapters.frameworks.torch.models.settings import fake_quantizers, model_state


class _Fitting:
    """torch has no trainer, so outside the given stages the observers are switched off by hand.

    `build` makes an `Eager` or a `Graph` from the weights times a factor.
    """

    def __init__(self, call: Call, build: Callable[[float], Any], observe_in: list[str] | None, factor: float) -> None:
        self._call, self._build, self._observe_in = call, build, observe_in
        self.workflow = build(factor)
        self._network = self.workflow.network
        self._optimizer = torch.optim.SGD(self._network.parameters(), LEARNING_RATE)
        self._watching = False

    def run(self, stage: str, x: Array) -> Array:
        paused = []
        if self._observe_in is not None and stage not in self._observe_in:
            paused = [quantizer for quantizer in fake_quantizers(self._network) if quantizer.observer_enabled[0]]
        for quantizer in paused:
            quantizer.disable_observer()
        self.workflow.set_mode(stage == "train")
        y = self._network(put(self._call, x))
        if stage == "train":
            self._optimizer.zero_grad()
            y.square().mean().backward()
            self._optimizer.step()
        for quantizer in paused:
            quantizer.enable_observer()
        return get(self._call, y)

    def state(self) -> State:
        return model_state(self._call, self._network, self._first if self._watching else None)

    @property
    def _first(self) -> nn.Module:
        return self.workflow.first_quantizer

    def disable_one(self) -> None:
        self._watching = True
        self._first.disable_observer()

    def freeze(self) -> None:
        self._network.apply(qat.freeze_bn_stats)

    def reloaded(self) -> _Fitting:
        restored = _Fitting(self._call, self._build, self._observe_in, factor=0.5)
        reloaded(self._network, restored._network)
        restored._watching = self._watching
        return restored

    def quantized_layers(self) -> int:
        return int(self.workflow.quantized_layers())

    def integer_layers(self) -> int | None:
        if not isinstance(self.workflow, Eager):
            self._call.omit("integer_layers", "a converted graph computes in float until a compiler lowers it")
        elif self._call.device != "cpu":
            self._call.omit("integer_layers", CPU_ONLY)
        else:
            return integer_layers(converted(self._network))
        return None


def qat_lifecycle(call: Call, x: Array, **arguments: Any) -> Outputs:
    fit = Fit(**arguments)
    fit.require_no_trainer()
    supported_if(fit.mistake != "observer", "an observer is given as a class, not by name")
    select(call)
    if call.variant == "pt2e":
        supported_if(fit.fuse and not fit.mistake, "it finds the layers to fuse by itself")
        supported_if(not fit.script, "a PT2E graph is saved by torch.export")
        implemented_if(fit.observer != "histogram", "give the x86 quantizer a histogram observer")
        supported_if(fit.freeze_before is None, "a graph has no frozen mode")
        call.using("torchao prepare_qat_pt2e")
    else:
        supported_if(call.device == "cpu" or not fit.mistake, NO_DEVICE)
        if fit.script:
            on_the_cpu(call)
        call.using("torch.ao.quantization.prepare_qat")
    if fit.mistake:
        return refusal(lambda mistaken: _fuse(fit.model(), mistaken), AttributeError, UNKNOWN)

    def build(factor: float) -> Any:
        model = fit.model(factor)
        if call.variant == "pt2e":
            from qconform.adapters.frameworks.torch.models.graphs import Graph

            return Graph(call, model, Wishes(), x[0])
        qconfig = quantization.get_default_qat_qconfig(call.variant)
        if fit.observer == "histogram":
            qconfig = qconfig._replace(activation=quantization.default_histogram_fake_quant)
        return Eager(call, model, qconfig, fit.fuse)

    fitted, outputs = lifecycle(_Fitting(call, build, fit.observe_in, factor=1.0), x, fit)
    if fit.script:
        network, batch = converted(fitted.workflow.network), put(call, x[0])
        scripted = torch.jit.script(network)
        outputs["script_changes_outputs"] = differ(get(call, network(batch)), get(call, scripted(batch)))
    return outputs


def _fuse(model: list[Layer], mistaken: bool) -> None:
    groups = to_fuse(model) + [["blocks.0.parts.0", UNKNOWN]] * mistaken
    if groups:
        quantization.fuse_modules_qat(Network(model), groups)
