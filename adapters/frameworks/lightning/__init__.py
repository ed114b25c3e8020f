"""PyTorch Lightning's QuantizationAwareTraining callback, around torch's eager workflow."""

from __future__ import annotations

import logging
from typing import Any

import pytorch_lightning
import torch

from qconform.adapters.api import Unavailable


def start(device: str) -> dict[str, Any]:
    version = pytorch_lightning.__version__
    if not hasattr(pytorch_lightning.callbacks, "QuantizationAwareTraining"):
        raise Unavailable(f"pytorch-lightning {version} has no QuantizationAwareTraining; 1.9.5 is the last with it")
    if device != "cpu":
        raise Unavailable("the callback converts for the CPU only")
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    return {"version": version, "threads": torch.get_num_threads(), "torch": str(torch.__version__)}
