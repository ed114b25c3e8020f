from __future__ import annotations

from dataclasses import replace
from typing import Any

import paddle
from paddle.nn.quant import quant_layers
from paddle.quantization import ImperativeQuantAware
from paddle.quantization.imperative import fuse_utils

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.models import Layer
from qconform.adapters.drivers.devices import NO_DEVICE
from qconform.adapters.drivers.lifecycle import LEARNING_RATE, UNKNOWN, Fit, State, lifecycle, refusal
from qconform.adapters.frameworks.paddle import CPU_ONLY, get, put, reloaded, require_onednn
from qconform.adapters.frameworks.paddle.models.imperative import API, Imperative, quantizers
from qconform.adapters.frameworks.paddle.models.network import Network, batch_norms, within
from qconform.adapters.frameworks.paddle.models.predictor import trace_int8


class _Fitting(Imperative):
    """An observer's only switch is its own mode. The weights' quantizers measure anew in each call."""

    def __init__(self, call: Call, fit: Fit, factor: float) -> None:
        super().__init__(call, fit.model(factor), {})
        self._fit, self._observe_in = fit, fit.observe_in
        self._parameters = [parameter for parameter in self.network.parameters() if not parameter.stop_gradient]
        self._optimizer = paddle.optimizer.SGD(LEARNING_RATE, self._parameters)
        kinds = quant_layers.FakeQuantMovingAverageAbsMax, quant_layers.MovingAverageAbsMaxScale
        self._observers = within(self.network, *kinds)
        self._latest: Array

    def run(self, stage: str, x: Array) -> Array:
        earlier = [observer.training for observer in self._observers]
        self.set_mode(stage == "train")
        if self._observe_in is not None:
            self._switch([on and stage in self._observe_in for on in earlier])
        y, self._latest = self.network(put(self.call, x)), x
        if stage == "train":
            y.square().mean().backward()
            self._optimizer.step()
            self._optimizer.clear_grad()
        if self._observe_in is not None:
            self._switch(earlier)
        return get(self.call, y)

    def _switch(self, modes: list[bool]) -> None:
        for observer, on in zip(self._observers, modes, strict=True):
            (observer.train if on else observer.eval)()

    def state(self) -> State:
        groups = {
            "observers": [tensor for observer in self._observers for tensor in observer.parameters()],
            "statistics": [tensor for norm in batch_norms(self.network) for tensor in (norm._mean, norm._variance)],
            "weights": self._parameters,
        }
        return {group: [get(self.call, tensor) for tensor in tensors] for group, tensors in groups.items()}

    def disable_one(self) -> None:
        self.call.omit("disabled_observer_moved", "its observers have no switch")

    def freeze(self) -> None:
        for norm in batch_norms(self.network):
            norm._use_global_stats = True

    def reloaded(self) -> _Fitting:
        restored = _Fitting(self.call, self._fit, factor=0.5)
        reloaded(self.network, restored.network)
        return restored

    def quantized_layers(self) -> int:
        return sum("w" in quantizers(block) for block in self.network.blocks)

    def integer_layers(self) -> int | None:
        if self.call.device != "cpu":
            self.call.omit("integer_layers", CPU_ONLY)
            return None
        with self.saved(self._latest.shape[1:]) as path:  # what the trace omits is no output of this op
            trace = trace_int8(replace(self.call, omitted={}), self.model, path, self._latest)
        return sum(int(flag) for name, flag in trace.items() if name.endswith(".integer"))


def qat_lifecycle(call: Call, x: Array, **arguments: Any) -> Outputs:
    fit = Fit(**arguments)
    fit.require_no_trainer()
    supported_if(fit.observer != "histogram", "only its calibration has histograms")
    supported_if(call.device == "cpu" or not fit.mistake, NO_DEVICE)
    call.using(API)
    if fit.mistake == "observer":
        return refusal(
            lambda mistaken: ImperativeQuantAware(**{"activation_quantize_type": UNKNOWN} if mistaken else {}),
            AssertionError,
            UNKNOWN,
        )
    if fit.mistake:
        return refusal(lambda mistaken: _fuse(fit.model(), mistaken), AttributeError, UNKNOWN)
    if call.device == "cpu":
        require_onednn(call)
    if fit.script:
        call.omit("script_changes_outputs", "it has no TorchScript; the op export judges its saved models")
    return lifecycle(_Fitting(call, fit, factor=1.0), x, fit)[1]


def _fuse(model: list[Layer], mistaken: bool) -> None:
    network = Network(model)
    network.eval()
    pairs = [[f"blocks.{index}.0", f"blocks.{index}.1"] for index, layer in enumerate(model) if layer.batch_norm]
    fuse_utils.fuse_layers(network, pairs + [["blocks.0.0", UNKNOWN]] * mistaken)
