from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.ao import quantization
from torch.ao.quantization._learnable_fake_quantize import _LearnableFakeQuantize

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.models import Layer, Wishes, describe_model
from qconform.adapters.torch import get, put, select
from qconform.adapters.torch.eager import Eager, Probe, api, converted, on_the_cpu, qconfig_for, saved_size
from qconform.adapters.torch.layers import weight_quantizer
from qconform.adapters.torch.quantizers import activation_settings
from qconform.adapters.workflows import training


def loss_of(loss: str, y: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return nn.functional.mse_loss(y, labels) if loss == "mse" else nn.functional.cross_entropy(y, labels.long())


class _Trainer(Eager):
    folded = True

    def __init__(self, call: Call, model: list[Layer], qconfig: Any, loss: str, rate: float, momentum: float) -> None:
        super().__init__(call, model, qconfig)
        self._loss, self._quantized = loss, qconfig is not None
        self._warming = [module for module in self.network.modules() if isinstance(module, _LearnableFakeQuantize)]
        self._optimizer = torch.optim.SGD(self.network.parameters(), rate, momentum)

    def step(self, x: Array, labels: Array, traced: bool) -> Outputs:
        """A learned quantizer takes its first step from its observer, on the first batch."""
        with Probe(self.call, self.model, self.network).reading(traced) as trace:
            loss = loss_of(self._loss, self.network.train()(put(self.call, x)), put(self.call, labels))
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        while self._warming:
            self._warming.pop().enable_param_learning()
        return trace | {"loss": get(self.call, loss)}

    def file_size(self) -> int:
        return saved_size(converted(self.network) if self._quantized else self.network)


def _learned(bits: int, model: list[Layer]) -> Any:
    activation = {**activation_settings(quantization, Wishes(bits)), "dtype": torch.quint8, "use_grad_scaling": True}
    weight = {**weight_quantizer(quantization, [0], bits), "dtype": torch.qint8, "use_grad_scaling": True}
    return [
        quantization.QConfig(
            activation=_LearnableFakeQuantize.with_args(**activation),
            weight=_LearnableFakeQuantize.with_args(**weight, channel_len=max(layer.channels, 1)),
        )
        for layer in model
    ]


def qat_training(
    call: Call,
    x: Array,
    labels: Array,
    test_x: Array,
    test_labels: Array,
    weights: Array,
    layers: list[dict[str, Any]],
    loss: str,
    epochs: int,
    batch: int,
    learning_rate: float,
    sgd_momentum: float,
    method: str,
    bits: int,
    momentum: float | None,
    **goals: float,
) -> Outputs:
    if loss == "mse":
        on_the_cpu(call)
    select(call)
    model, wishes = describe_model(layers, weights), Wishes(bits, momentum=momentum)
    call.using("torch.ao.quantization.prepare_qat, _LearnableFakeQuantize" if method == "lsq" else api(wishes))
    qconfig = _learned(bits, model) if method == "lsq" else qconfig_for(call, wishes)

    def build(quantized: bool) -> _Trainer:
        return _Trainer(call, model, qconfig if quantized else None, loss, learning_rate, sgd_momentum)

    return training(model, build, x, labels, test_x, test_labels, loss, epochs, batch)
