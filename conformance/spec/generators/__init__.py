"""Seeded generators of inputs. Each is a function of a `Source` and the options that a spec gives it."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from qconform.reference.core.arguments import require
from qconform.reference.core.arrays import Array

MAX_ELEMENTS = 1 << 26
MAX_RANK = 8

Generator = TypeVar("Generator", bound=Callable[..., Array | None])
#: One that returns None leaves an optional input out.
GENERATORS: dict[str, Callable[..., Any]] = {}


def generator(function: Generator) -> Generator:
    GENERATORS[function.__name__] = function
    return function


def check_shape(shape: list[int] | tuple[int, ...]) -> int:
    """Return the number of elements, or refuse the shape before anything is allocated."""
    require(len(shape) <= MAX_RANK, "shape", f"has rank {len(shape)}; keep to {MAX_RANK}")
    require(all(size >= 0 for size in shape), "shape", "has a negative size; give sizes from 0 up")
    too_big = f"{list(shape)} is past the limit of {MAX_ELEMENTS:,} elements; split the case"
    require(math.prod(size or 1 for size in shape) <= MAX_ELEMENTS, "shape", too_big)
    return math.prod(shape)


@dataclass
class Source:
    """Random numbers for one input, and what is known of its case.

    NumPy keeps the raw stream of PCG64 fixed, but not its distributions, so these are built here from raw bits
    with exactly rounded arithmetic alone.
    """

    key: str
    #: The case's params, and the inputs that come before this one in the op's signature.
    arguments: dict[str, Any]

    @cached_property
    def _bits(self) -> np.random.PCG64:
        return np.random.PCG64(int.from_bytes(hashlib.sha256(self.key.encode()).digest(), "little"))

    def unit(self, shape: list[int]) -> Array:
        """Float64, uniform on [0, 1)."""
        raw = self._bits.random_raw(check_shape(shape))
        return np.asarray((raw >> np.uint64(11)) * 2.0**-53).reshape(shape)

    def integers(self, shape: list[int], low: Any, high: Any) -> Array:
        """Int64, uniform from `low` to `high` inclusive."""
        return np.asarray(low + np.floor(self.unit(shape) * (high - low + 1)), np.int64)
