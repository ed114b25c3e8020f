"""A described model as a LightningModule, and a quiet trainer for it."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import pytorch_lightning as lightning
import torch
from torch import nn

from qconform.adapters.arguments.models import Layer
from qconform.adapters.frameworks.torch.models.network import Network, to_fuse

API = "pytorch_lightning.callbacks.QuantizationAwareTraining"


class Module(lightning.LightningModule):  # type: ignore[misc]
    """The callback adds the stubs `quant` and `dequant`. A batch is a tuple, whose first item is the input."""

    def __init__(self, model: list[Layer], loss: Callable[..., torch.Tensor], rate: float, momentum: float) -> None:
        super().__init__()
        self.network, self._loss, self._rates = Network(model, stubs=False), loss, (rate, momentum)
        #: After a fit without conversion, the callback leaves it to the user to call the stubs.
        self.calls_stubs = False

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.network(x)

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD(self.parameters(), *self._rates)

    def training_step(self, batch: tuple[torch.Tensor, ...], index: int) -> torch.Tensor:
        return self._loss(self(batch[0]), *batch[1:])

    def predict_step(self, batch: tuple[torch.Tensor, ...], index: int) -> torch.Tensor:
        return self.dequant(self(self.quant(batch[0]))) if self.calls_stubs else self(batch[0])

    def validation_step(self, batch: tuple[torch.Tensor, ...], index: int) -> None:
        self.predict_step(batch, index)

    def test_step(self, batch: tuple[torch.Tensor, ...], index: int) -> None:
        self.predict_step(batch, index)

    def detached(self) -> nn.Sequential:
        """A copy with its stubs, in evaluation mode."""
        return copy.deepcopy(nn.Sequential(self.quant, self.network, self.dequant)).eval()


def callback(model: list[Layer], fuse: bool = True, **settings: Any) -> Any:
    groups = to_fuse(model, "network.") if fuse else None
    return lightning.callbacks.QuantizationAwareTraining(**{"modules_to_fuse": groups, **settings})


def trainer(callbacks: list[Any], epochs: int, **options: Any) -> Any:
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return lightning.Trainer(callbacks=callbacks, max_epochs=epochs, accelerator="cpu", **quiet, **options)


def loader(batches: list[Any]) -> Any:
    return torch.utils.data.DataLoader(batches, batch_size=None)
