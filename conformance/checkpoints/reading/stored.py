"""The tensors of a checkpoint, whatever file they come from. None is read before it is asked for."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from qconform.base.errors import UserError
from qconform.checkpoints.weights import Weights
from qconform.reference.core.arrays import Array


class WrongSize(Exception):
    """The parts of a tensor do not fit each other, or its original."""


class Unreadable(Exception):
    """A tensor is stored in a way that qconform does not know."""


def damaged(path: Path, kind: str, detail: object) -> UserError:
    return UserError(f"{path}: is not a whole {kind} file ({detail}); it may be cut off, so copy or download it again")


@dataclass(frozen=True)
class Span:
    """An array in a file. It is read and not mapped, so that its memory is given back."""

    path: Path
    start: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        """Whether it holds real values, and no codes."""
        return self.dtype.name in ("float16", "bfloat16", "float32", "float64")

    def read(self) -> Array:
        return np.fromfile(self.path, np.uint8, self.size, offset=self.start).view(self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class Quantized:
    """A quantized tensor, with its scales and zero points."""

    #: Its layout, for as long as its format is not known.
    layout: str
    #: In bytes.
    size: int
    #: It gets the row length of the original, if there is one, for the layouts that do not tell it.
    load: Callable[[int | None], Weights]


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    tensors: Mapping[str, Span | Quantized]
    #: Of a GGUF file: its architecture, and how many heads its queries and its keys have.
    architecture: str | None = None
    heads: Mapping[str, int] = field(default_factory=dict)
    #: It says that its method moves scales between layers, as AWQ does.
    smoothed: bool = False
    #: Why its weights are not meant to be near the float model's, if they are not.
    transformed: str = ""
