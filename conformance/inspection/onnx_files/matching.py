"""Finding a tensor of the file among those that the runtime shows.

An optimizer keeps the name of a real tensor or drops it. Codes it also renames, transposes and shifts by 128, so they
are found by the name of their kernel, or else by their values.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property

import numpy as np

from qconform.adapters.inspection.records import Kernel, Sight, Tensor
from qconform.reference.core.arrays import Array

_MOST_AXES = 6
#: Codes that no name vouches for are the file's if no more than this share of them differs.
_FEW = 0.01
_TRIED_BY_VALUE = 3


def _is_codes(values: Array) -> bool:
    return values.dtype.kind in "iu" and values.itemsize <= 2


def _arrangements(values: Array, like: Array) -> Iterator[Array]:
    if values.dtype != like.dtype:
        values = (values ^ np.array(-128).astype(values.dtype)).view(like.dtype)
    orders = itertools.permutations(range(values.ndim)) if values.ndim <= _MOST_AXES else []
    moved = (values.transpose(order) for order in orders)
    yield from (each for each in moved if each.shape == like.shape)
    yield values.reshape(like.shape)


def _level(codes: Array) -> float:
    """The mean, which neither a layout nor the sign of the type changes."""
    return float(codes.mean()) - np.iinfo(codes.dtype).min if codes.size else 0.0


class Matcher:
    def __init__(self, sight: Sight) -> None:
        self.values = sight.values
        self.writers = {name: kernel for kernel in sight.kernels for name in kernel.outputs}
        self.named: dict[str, list[Kernel]] = defaultdict(list)
        for kernel in sight.kernels:
            self.named[kernel.name].append(kernel)

    @cached_property
    def _levels(self) -> dict[str, float]:
        return {name: _level(values) for name, values in self.values.items() if _is_codes(values)}

    def codes(self, name: str, expected: Tensor, nodes: Collection[str]) -> tuple[Array, str] | None:
        """In the file's layout and type, and with the runtime's name. `nodes` are the names in its layer."""
        like = expected.values
        if name in self.values and self._is_on_grid(name, expected):
            return self.values[name], name
        if not _is_codes(like):
            return None

        def nearest(names: Collection[str]) -> tuple[int, Array, str] | None:
            options = ((values, name) for name in names for values in _arrangements(self.values[name], like))
            return min(
                ((int(np.count_nonzero(x != like)), x, name) for x, name in options), key=lambda t: t[0], default=None
            )

        def fits(other: str) -> bool:
            values = self.values.get(other)
            alike = (
                values is not None and _is_codes(values) and (values.size, values.nbytes) == (like.size, like.nbytes)
            )
            return alike and self._is_on_grid(other, expected)

        if best := nearest([y for node in nodes for kernel in self.named[node] for y in kernel.outputs if fits(y)]):
            return best[1:]
        level, others = _level(like), [other for other in self._levels if self.writers and fits(other)]
        best = nearest(sorted(others, key=lambda other: abs(self._levels[other] - level))[:_TRIED_BY_VALUE])
        return best[1:] if best and best[0] <= _FEW * like.size else None

    def _is_on_grid(self, name: str, expected: Tensor) -> bool:
        """An optimizer that merges two quantizers keeps the name of one, for codes that mean something else."""
        kernel = self.writers.get(name)
        if kernel is None or kernel.scale is None or np.size(expected.scale) != 1 or not _is_codes(expected.values):
            return True
        shift = np.iinfo(self.values[name].dtype).min - np.iinfo(expected.values.dtype).min
        same_scale = math.isclose(kernel.scale, np.ravel(expected.scale)[0], rel_tol=1e-6)
        return same_scale and kernel.zero_point - shift == int(np.ravel(expected.zero_point)[0])
