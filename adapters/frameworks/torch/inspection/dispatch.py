"""One call to torch's dispatcher, and its tensors as arrays."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from qconform.adapters.inspection.records import Tensor


@dataclass
class Dispatch:
    """One call, with its arguments in the order of its schema and as they were before it."""

    kernel: str
    arguments: dict[str, Any]
    outputs: list[torch.Tensor]
    #: A constant among its arguments holds codes, or was computed from them.
    quantized_weights: bool = False
    op: Any = None

    def __getitem__(self, position: int) -> Any:
        return list(self.arguments.values())[position]

    @property
    def relu(self) -> bool:
        return bool(re.search("(?<!leaky)_relu", self.kernel))

    @property
    def y(self) -> Tensor:
        return as_tensor(self.outputs[0])


def plain(kernel: str) -> str:
    """The op's name without a fused ReLU, or the mark of working in place."""
    return re.sub("(?<!leaky)_relu", "", kernel.partition("::")[2].strip("_"))


def as_tensor(tensor: torch.Tensor) -> Tensor:
    """A copy, since later calls may work in place."""
    if not tensor.is_quantized:
        return Tensor(tensor.detach().numpy().copy())
    if tensor.qscheme() == torch.per_tensor_affine:
        return Tensor(tensor.int_repr().numpy(), float(np.float32(tensor.q_scale())), tensor.q_zero_point())
    scales, zero_points = tensor.q_per_channel_scales().float(), tensor.q_per_channel_zero_points()
    return Tensor(tensor.int_repr().numpy(), scales.numpy(), zero_points.numpy())
