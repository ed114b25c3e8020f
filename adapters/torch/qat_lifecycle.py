from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn.intrinsic import qat

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.lifecycle import State, differ, lifecycle, refusal, without_a_trainer
from qconform.adapters.models import Layer, describe_model
from qconform.adapters.torch import get, put, select
from qconform.adapters.torch.eager import converted, integer_layers, on_the_cpu, prepared, quantized_layers
from qconform.adapters.torch.network import Network, to_fuse
from qconform.adapters.torch.quantizers import model_state

LEARNING_RATE = 0.01


class _Fitting:
    """torch has no trainer, so outside the given stages the observers are switched off by hand."""

    def __init__(
        self, call: Call, build: Callable[[float], Network], observe_in: list[str] | None, factor: float
    ) -> None:
        self._call, self._build, self._observe_in = call, build, observe_in
        self.network = build(factor)
        self._optimizer = torch.optim.SGD(self.network.parameters(), LEARNING_RATE)
        self._watched: nn.Module | None = None

    def run(self, stage: str, x: Array) -> Array:
        paused = []
        if self._observe_in is not None and stage not in self._observe_in:
            quantizers = (m for m in self.network.modules() if isinstance(m, quantization.FakeQuantizeBase))
            paused = [quantizer for quantizer in quantizers if quantizer.observer_enabled[0]]
        for quantizer in paused:
            quantizer.disable_observer()
        y = self.network.train(stage == "train")(put(self._call, x))
        if stage == "train":
            self._optimizer.zero_grad()
            y.square().mean().backward()
            self._optimizer.step()
        for quantizer in paused:
            quantizer.enable_observer()
        return get(self._call, y)

    def state(self) -> State:
        return model_state(self._call, self.network, self._watched)

    def disable_one(self) -> None:
        self._watched = self.network.quant.activation_post_process
        self._watched.disable_observer()

    def freeze(self) -> None:
        self.network.apply(qat.freeze_bn_stats)

    def reloaded(self) -> _Fitting:
        file = io.BytesIO()
        torch.save(self.network.state_dict(), file)
        file.seek(0)
        twin = _Fitting(self._call, self._build, self._observe_in, factor=0.5)
        twin.network.load_state_dict(torch.load(file, weights_only=True))
        twin._watched = self._watched and twin.network.quant.activation_post_process
        return twin

    def quantized_layers(self) -> int:
        return quantized_layers(self.network)

    def integer_layers(self) -> int:
        return integer_layers(converted(self.network))


def qat_lifecycle(
    call: Call,
    x: Array,
    weights: Array,
    layers: list[dict[str, Any]],
    epochs: int,
    observe_in: list[str] | None,
    observer: str | None,
    trigger: Any,
    fuse: bool,
    convert: str,
    script: bool,
    mistake: str | None,
    **schedule: Any,
) -> Outputs:
    without_a_trainer(trigger, convert, mistake)
    supported_if(mistake != "observer", "an observer is given as a class, not by name")
    on_the_cpu(call)
    select(call)
    call.using("torch.ao.quantization.prepare_qat")
    if mistake:
        return refusal(lambda mistaken: _fuse(describe_model(layers, weights), mistaken))
    qconfig = quantization.get_default_qat_qconfig(call.variant)
    if observer == "histogram":
        qconfig = qconfig._replace(activation=quantization.default_histogram_fake_quant)

    def build(factor: float) -> Network:
        return prepared(call, describe_model(layers, weights * np.float32(factor)), qconfig, fuse)

    fitted, outputs = lifecycle(_Fitting(call, build, observe_in, factor=1.0), x, **schedule)
    if script:
        network, batch = converted(fitted.network), put(call, x[0])
        outputs["script_changes_outputs"] = differ(
            get(call, network(batch)), get(call, torch.jit.script(network)(batch))
        )
    return outputs


def _fuse(model: list[Layer], mistaken: bool) -> None:
    groups = to_fuse(model) + [["blocks.0.parts.0", "missing"]] * mistaken
    if groups:
        quantization.fuse_modules_qat(Network(model), groups)
