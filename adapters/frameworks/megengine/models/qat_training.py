from __future__ import annotations

from typing import Any

import megengine
import megengine.functional as F
import numpy as np
from megengine import quantization
from megengine.autodiff import GradManager
from megengine.module import qat
from megengine.optimizer import SGD
from megengine.quantization.utils import LSQParams, lsq_forward

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.models import Layer
from qconform.adapters.drivers.workflows import Course, first_scale, training
from qconform.adapters.frameworks.megengine import asynchronously, get, put
from qconform.adapters.frameworks.megengine.models.workflow import API, Workflow, qconfig_for


class _ChannelLSQ(quantization.LSQ):  # type: ignore[misc]
    """MegEngine's LSQ function takes a scale for each channel, but its module has only one."""

    def __init__(self, codes: Any, w: Array, channel_axes: int) -> None:
        super().__init__(codes)
        scales = first_scale(w, codes.qmax, channel_axes)
        self.step_size = megengine.Parameter(scales)
        self.grad_scale = megengine.Tensor((w.size / scales.size * codes.qmax) ** -0.5, dtype="float32")

    def fake_quant_forward(self, w: megengine.Tensor, qparams: Any = None) -> megengine.Tensor:
        return lsq_forward(self.qmin, self.qmax, w, F.abs(self.step_size) + self.eps, self.zero_point, self.grad_scale)


def _learning(call: Call, model: list[Layer], qconfig: Any, x: Array) -> Workflow:
    """A model with LSQ in place of its observers. A second one that has seen the first batch gives the first scales."""
    second, workflow, seen = Workflow(call, model, qconfig), Workflow(call, model, qconfig), {}
    pairs = [
        pair
        for pair in zip(second.network.modules(), workflow.network.modules(), strict=True)
        if isinstance(pair[0], qat.QATModule)
    ]
    for calibrated, _ in pairs:
        for quantizer in filter(None, (calibrated.act_fake_quant, calibrated.weight_fake_quant)):
            quantizer.register_forward_hook(lambda module, inputs, y: seen.update({id(module): get(call, y)}))
    second.trace(x, training=True)
    for calibrated, module in pairs:
        module.act_observer = module.weight_observer = None
        if module.with_weight:
            w = seen[id(calibrated.weight_fake_quant)]
            module.weight_fake_quant = _ChannelLSQ(calibrated.weight_fake_quant.dtype, w, 2 if w.ndim == 5 else 1)
        if module.with_act:
            y, codes = seen[id(calibrated.act_fake_quant)], calibrated.act_fake_quant.dtype
            scale, factor = first_scale(y, codes.qmax), (y[0].size * codes.qmax) ** -0.5
            scale, factor = (put(call, np.asarray(value, np.float32)) for value in (scale, factor))
            module.act_fake_quant = quantization.LSQ(codes)
            module.act_fake_quant.set_qparams(LSQParams(quantization.QuantMode.SYMMERTIC, codes, scale, None, factor))
    return workflow


class _Trainer:
    folded = True

    def __init__(self, call: Call, workflow: Workflow, loss: str, rate: float, momentum: float, saves: bool) -> None:
        self._call, self._workflow, self._loss, self._saves = call, workflow, loss, saves
        self._tape = GradManager().attach(workflow.network.parameters())
        self._optimizer = SGD(workflow.network.parameters(), rate, momentum)

    def update(self, x: Array, labels: Array, traced: bool) -> Outputs:
        with self._tape:
            y, trace = self._workflow.forward(x, traced)
            wanted = put(self._call, labels)
            loss = F.nn.square_loss(y, wanted) if self._loss == "mse" else F.nn.cross_entropy(y, wanted.astype("int32"))
            self._tape.backward(loss)
        self._optimizer.step().clear_grad()
        return trace | {"loss": get(self._call, loss)}

    def trace(self, x: Array, training: bool) -> Outputs:
        return self._workflow.trace(x, training)

    def file_size(self) -> int | None:
        if not self._saves:
            self._call.omit("size_ratio", "its integer modules have one scale for all weights")
        return self._workflow.file_size() if self._saves else None


def qat_training(call: Call, **arguments: Any) -> Outputs:
    course = Course.of(arguments)
    model, qconfig = course.model, qconfig_for(course.wishes)
    call.using(API + ", LSQ with a step a channel" * (course.method == "lsq"), native=course.method != "lsq")

    def build(quantized: bool) -> _Trainer:
        learned = quantized and course.method == "lsq"
        plain = qconfig if quantized else None
        workflow = (
            _learning(call, model, qconfig, course.x[: course.batch]) if learned else Workflow(call, model, plain)
        )
        return _Trainer(call, workflow, course.loss, course.learning_rate, course.sgd_momentum, saves=not learned)

    with asynchronously():
        return training(model, build, course)
