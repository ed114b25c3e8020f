from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.ao import quantization
from torch.ao.quantization._learnable_fake_quantize import _LearnableFakeQuantize

from qconform.adapters.api import Array, Call, Outputs, implemented_if
from qconform.adapters.arguments.models import Layer, Wishes
from qconform.adapters.drivers.workflows import Course, first_scale, training
from qconform.adapters.frameworks.torch import get, put, select
from qconform.adapters.frameworks.torch.models.eager import Eager, api, graph_api, qconfig_for
from qconform.adapters.frameworks.torch.models.settings import activation_settings, weight_settings


def loss_of(loss: str, y: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return nn.functional.mse_loss(y, labels) if loss == "mse" else nn.functional.cross_entropy(y, labels.long())


class _Trainer:
    """Trains an `Eager` or a `Graph`."""

    folded = True

    def __init__(self, call: Call, workflow: Any, loss: str, rate: float, momentum: float) -> None:
        self._call, self._workflow, self._loss = call, workflow, loss
        self._starting = [
            module.register_forward_pre_hook(self._start)
            for module in workflow.network.modules()
            if isinstance(module, _LearnableFakeQuantize)
        ]
        learned = (tensor for name, tensor in workflow.network.named_parameters() if not name.endswith("zero_point"))
        self._optimizer = torch.optim.SGD(learned, rate, momentum)

    def _start(self, quantizer: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        """Set a learnable quantizer up as the paper does. Signed activations lie around the middle of their codes."""
        values, is_weight = get(self._call, inputs[0]), quantizer.quant_min < 0
        zero_point = 0 if is_weight or values.min() >= 0 else (quantizer.quant_max + 1) // 2
        scale = first_scale(values, quantizer.quant_max - zero_point, channel_axes=int(is_weight))
        quantizer.enable_param_learning()
        quantizer.scale.data.copy_(put(self._call, scale.ravel()))
        quantizer.zero_point.data.fill_(zero_point)

    def update(self, x: Array, labels: Array, traced: bool) -> Outputs:
        y, trace = self._workflow.forward(x, traced)
        loss = loss_of(self._loss, y, put(self._call, labels))
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        while self._starting:
            self._starting.pop().remove()
        return {**trace, "loss": get(self._call, loss)}

    def trace(self, x: Array, training: bool) -> Outputs:
        return dict(self._workflow.trace(x, training))

    def file_size(self) -> int | None:
        return None if "size_ratio" in self._call.omitted else int(self._workflow.file_size())


def _learned(wishes: Wishes, model: list[Layer]) -> list[Any]:
    """A qconfig for each layer, since a learnable quantizer must be told its number of channels."""
    learnable = _LearnableFakeQuantize.with_args(use_grad_scaling=True).with_args
    activation = learnable(**activation_settings(quantization, wishes), dtype=torch.quint8)
    weight = learnable(**weight_settings(quantization, wishes), dtype=torch.qint8)
    return [quantization.QConfig(activation, weight.with_args(channel_len=layer.channels or 1)) for layer in model]


def qat_training(call: Call, **arguments: Any) -> Outputs:
    course = Course.of(arguments)
    select(call)
    model, wishes = course.model, course.wishes
    if call.variant == "pt2e":
        implemented_if(course.method == "ema", "give the x86 quantizer a LearnableFakeQuantize")
        call.using(graph_api(wishes))
    else:
        if course.loss == "mse" and call.device != "cpu":
            call.omit("size_ratio", "it converts a model on the CPU only")
        call.using(
            "torch.ao.quantization.prepare_qat, _LearnableFakeQuantize" if course.method == "lsq" else api(wishes)
        )

    def workflow(quantized: bool) -> Any:
        if not quantized:
            return Eager(call, model)
        if call.variant == "pt2e":
            from qconform.adapters.frameworks.torch.models.graphs import Graph

            return Graph(call, model, wishes, course.x[: course.batch])
        return Eager(call, model, _learned(wishes, model) if course.method == "lsq" else qconfig_for(call, wishes))

    def build(quantized: bool) -> _Trainer:
        return _Trainer(call, workflow(quantized), course.loss, course.learning_rate, course.sgd_momentum)

    return training(model, build, course)
