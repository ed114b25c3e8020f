from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from megengine import quantization
from megengine.autodiff import GradManager
from megengine.optimizer import SGD
from megengine.quantization.quantize import disable_observer, enable_observer

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.drivers.lifecycle import LEARNING_RATE, SWITCH, Fit, State, lifecycle
from qconform.adapters.frameworks.megengine import get, put, reloaded
from qconform.adapters.frameworks.megengine.models.network import check_batch
from qconform.adapters.frameworks.megengine.models.workflow import API, Workflow, is_integer, quantized_layers


class _Fitting:
    """A change of mode switches the observers too. Given stages are served by switching them once more after it."""

    def __init__(self, call: Call, build: Callable[[float], Workflow], stages: list[str] | None, factor: float) -> None:
        self._call, self._build, self._stages, self._workflow = call, build, stages, build(factor)
        self._network, self._watching = self._workflow.network, False
        self._tape = GradManager().attach(self._network.parameters())
        self._optimizer = SGD(self._network.parameters(), LEARNING_RATE)

    def run(self, stage: str, x: Array) -> Array:
        self._network.train(stage == "train")
        if self._stages is not None:
            (enable_observer if stage in self._stages else disable_observer)(self._network)
            if self._watching:
                self.disable_one()
        if stage != "train":
            return get(self._call, self._network(put(self._call, x)))
        with self._tape:
            y = self._network(put(self._call, x))
            self._tape.backward((y * y).mean())
        self._optimizer.step().clear_grad()
        return get(self._call, y)

    def state(self) -> State:
        def copies(module: Any, *endings: str) -> list[Array]:
            return [values for name, values in module.state_dict().items() if name.endswith(endings)]

        state = {
            "observers": copies(self._network, "min_val", "max_val"),
            "statistics": copies(self._network, "running_mean", "running_var"),
            "weights": copies(self._network, "weight", "bias"),
        }
        watched = {"disabled_observer": copies(self._network.quant, "min_val", "max_val")} if self._watching else {}
        if self._watching:
            watched[SWITCH] = [self._network.quant.act_observer.enabled]
        return {group: [np.array(values) for values in tensors] for group, tensors in (state | watched).items()}

    def disable_one(self) -> None:
        self._watching = True
        disable_observer(self._network.quant)

    def freeze(self) -> None:
        for block in self._network.blocks:
            if hasattr(block, "bn"):
                block.bn.freeze = True

    def reloaded(self) -> _Fitting:
        restored = _Fitting(self._call, self._build, self._stages, factor=0.5)
        reloaded(self._network, restored._network)
        restored._watching = self._watching
        return restored

    def quantized_layers(self) -> int:
        return quantized_layers(self._network)

    def integer_layers(self) -> int:
        return sum(map(is_integer, self._workflow.converted().blocks))


def qat_lifecycle(call: Call, x: Array, **arguments: Any) -> Outputs:
    fit = Fit(**arguments)
    fit.require_no_trainer()
    supported_if(fit.mistake != "observer", "an observer is given as a class, not by name")
    supported_if(fit.fuse and not fit.mistake, "a model is written with fused modules, not fused afterwards")
    supported_if(not fit.script, "TorchScript is torch's")
    supported_if(fit.observer != "histogram", "its histogram observer calibrates a trained model")
    check_batch(fit.model(), x)
    call.using(API)

    def build(factor: float) -> Workflow:
        return Workflow(call, fit.model(factor), quantization.ema_fakequant_qconfig)

    return lifecycle(_Fitting(call, build, fit.observe_in, factor=1.0), x, fit)[1]
