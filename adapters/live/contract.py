"""What `qconform.live` and a framework's `live` module say to each other.

That module has `pair(float_model, quantized_model)`, a context manager that yields `Pair` and afterwards leaves both
models as they were. It runs in the user's process, and raises `ValueError` for models that it cannot compare.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from qconform.adapters.api import Array

#: The name of the outermost module, which has none of its own.
MODEL = "(model)"
#: A reason that holds only if it holds for every batch.
NOT_CALLED = "the quantized model never calls it"


class Arguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Limits:
    """The real values of a grid's lowest and highest code, and how many steps lie between them."""

    low: Any
    high: Any
    steps: int

    @classmethod
    def of(cls, scale: Any, zero_point: Any, qmin: int, qmax: int) -> Limits:
        scale, zero_point = np.asarray(scale, np.float64), np.asarray(zero_point, np.float64)
        return cls((qmin - zero_point) * scale, (qmax - zero_point) * scale, qmax - qmin)

    @property
    def scale(self) -> Any:
        return (self.high - self.low) / self.steps


@dataclass(frozen=True)
class Site:
    """A place in the quantized model, and the float layers that compute the same."""

    layer: str
    kind: str
    float_layers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Unmatched:
    """Something that was not compared, and why."""

    layer: str
    reason: str


@dataclass(frozen=True)
class Weight:
    """A weight as real numbers. Only a quantized one has limits, and only if its grid is known."""

    values: Array
    limits: Limits | None = None
    #: Where the output channels lie.
    axis: int = 0

    def folded(self, factors: Array) -> Weight:
        """With a batch norm's factors multiplied in."""
        shape = [-1 if axis == self.axis else 1 for axis in range(self.values.ndim)]
        return Weight(self.values * factors.reshape(shape), self.limits, self.axis)


@dataclass(frozen=True)
class Weights:
    """One weight in both models."""

    site: Site
    name: str
    original: Weight
    quantized: Weight


@dataclass(frozen=True)
class Half:
    """One model's part in a `Meeting`: copies of what the layer took and gave, and a way to run it again."""

    inputs: Any
    #: The tensors by their path within the output: "" for a lone one, "[1][0]" in nested tuples.
    outputs: dict[str, Any]
    run: Callable[[Any], dict[str, Any]]


@dataclass(frozen=True)
class Meeting:
    """One call of a layer or submodule, in both models."""

    site: Site
    original: Half
    quantized: Half
    #: False for a layer that has stayed in float.
    quantizes: bool
    #: The grid of each output that has one.
    limits: dict[str, Limits] = field(default_factory=dict)
    #: For a layer that quantizes its input in place of its output: that input, and its grid.
    entry: tuple[Array, Limits] | None = None
    #: Takes the float model's inputs through any quantizers that lie before the layer and are not part of it.
    admit: Callable[[Any], Any] = field(default=lambda inputs: inputs)


class Tensors(Protocol):
    """How to handle one framework's tensors."""

    def is_tensor(self, value: object) -> bool: ...

    def tensor(self, array: Array) -> Any: ...

    def copy(self, tensor: Any) -> Any:
        """A tensor that no later in-place op can change."""

    def dequantize(self, tensor: Any) -> Any:
        """A copy as real numbers."""

    def requantize(self, tensor: Any, like: Any) -> Any:
        """A copy of a float tensor, stored as `like` is."""

    def array(self, tensor: Any) -> Array | None:
        """The real numbers in a tensor, or None if it holds indices or flags."""


class Pair(Protocol):
    """A float model and its quantized form."""

    #: The framework's name and version.
    framework: str
    tensors: Tensors
    #: What the reader should know about these two models.
    notes: list[str]

    def layers(self) -> dict[str, type | None]:
        """Every name that can be picked, with the class of its float module."""

    def weights(self, picks: Sequence[str] | None) -> Iterator[Weights | Unmatched]:
        """Every quantized weight, or those at and below these names."""

    def meetings(self, batch: Arguments, picks: Sequence[str] | None) -> Iterator[Meeting | Unmatched]:
        """Run both models. Yields every layer and then the whole model, or each pick as a whole."""


def is_within(name: str, picks: Sequence[str] | None) -> bool:
    return picks is None or any(pick in (MODEL, name) or name.startswith(f"{pick}.") for pick in picks)


def first_line(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def listed(names: Sequence[str], limit: int = 8) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
