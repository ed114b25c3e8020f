"""Plain descriptions of layers, from which each adapter builds its framework's own."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from qconform.adapters.api import Array


def pair(value: int | list[int]) -> tuple[int, int]:
    """A height and a width, from one number for both or from two."""
    numbers = np.ravel(value).tolist()
    return numbers[0], numbers[-1]


@dataclass
class Weighted:
    """A convolution with OIHW weights, or a linear layer with weights [out, in]."""

    w: Array
    bias: Array | None = None
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1

    def __post_init__(self) -> None:
        self.stride, self.padding, self.dilation = map(pair, (self.stride, self.padding, self.dilation))

    @property
    def linear(self) -> bool:
        return self.w.ndim == 2

    @property
    def inputs(self) -> int:
        return int(self.w.shape[1] * self.groups)

    @property
    def outputs(self) -> int:
        return len(self.w)

    @property
    def window(self) -> dict[str, Any]:
        """The keywords of a convolution, as most frameworks spell them."""
        names = ("stride", "padding", "dilation", "groups")
        return {"kernel_size": self.w.shape[2:], **{name: getattr(self, name) for name in names}}


@dataclass
class BatchNorm:
    gamma: Array
    beta: Array
    running_mean: Array
    running_var: Array
    eps: float = 1e-5
    #: The weight of the old statistics.
    momentum: float = 0.9
    track_running_stats: bool = True


def describe(arguments: dict[str, Any]) -> tuple[Weighted, BatchNorm]:
    """Sort an op's arguments into the two layers."""
    of_norm = {field.name for field in fields(BatchNorm)}
    layer = Weighted(**{name: value for name, value in arguments.items() if name not in of_norm})
    return layer, BatchNorm(**{name: value for name, value in arguments.items() if name in of_norm})


def confirm(condition: Any, expectation: str) -> None:
    """Refuse to report the numbers of another module than the one under test."""
    if not condition:
        raise RuntimeError(f"the wrong module would be tested: expected {expectation}")
