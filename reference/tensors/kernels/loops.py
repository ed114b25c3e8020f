"""The order in which a kernel walks a tensor. It never changes the ground truth, but says where a vector loop ends."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from qconform.reference.core.arguments import InvalidArgument, require, require_choice, require_room
from qconform.reference.core.arrays import Array

Layout = Literal["contiguous", "channels_last"]

MOST_THREADS = 64
#: A loop gets one more thread for every so many elements.
_GRAIN = 32768


def memory_order(layout: Layout, *tensors: Array) -> tuple[int, ...]:
    """The axes from the slowest in memory to the fastest."""
    require_choice("layout", layout, get_args(Layout))
    if layout == "contiguous":
        return tuple(range(max(tensor.ndim for tensor in tensors)))
    images = all(tensor.ndim == 4 for tensor in tensors)
    require(images, "layout", "channels_last is for images; give every input [batch, channels, height, width]")
    return 0, 2, 3, 1


@dataclass(frozen=True)
class Loop:
    shape: tuple[int, ...]
    order: tuple[int, ...]
    #: The length of the innermost loop.
    run: int
    threads: int = 1
    #: The first of two operands is broadcast, so that it keeps one value throughout the innermost loop.
    holds_first: bool = False

    @classmethod
    def flat(cls, x: Array, layout: Layout = "contiguous") -> Loop:
        return cls(x.shape, memory_order(layout, x), x.size)

    @classmethod
    def over_channels(cls, x: Array) -> Loop:
        return cls(x.shape, memory_order("channels_last", x), x.shape[1])

    @classmethod
    def over_pairs(cls, a: Array, b: Array, layout: Layout, threads: int) -> Loop:
        """The innermost loop takes in every further axis along which the operands are broadcast alike."""
        require(1 <= threads <= MOST_THREADS, "threads", f"is {threads}; give 1 to {MOST_THREADS}")
        try:
            shape = np.broadcast_shapes(a.shape, b.shape)
        except ValueError:
            problem = f"has shape {list(b.shape)}, which does not broadcast with {list(a.shape)}; make the two agree"
            raise InvalidArgument("b", problem) from None
        require_room("b", shape)
        order = memory_order(layout, a, b)
        sizes = [(1,) * (len(shape) - x.ndim) + x.shape for x in (a, b)]
        inward = [axis for axis in reversed(order) if shape[axis] != 1]
        held = [(sizes[0][axis] == 1, sizes[1][axis] == 1) for axis in inward]
        joined = next((count for count, pattern in enumerate(held) if pattern != held[0]), len(held))
        return cls(shape, order, math.prod(shape[axis] for axis in inward[:joined]), threads, bool(held and held[0][0]))

    def tail(self, width: int) -> Array:
        """Mark the elements after the last whole block, in each innermost loop of each thread.

        >>> Loop((2, 3), (0, 1), run=3).tail(2).tolist()
        [[False, False, True], [False, False, True]]
        """
        size = math.prod(self.shape)
        marks = np.zeros(size, bool)
        if size:
            share = -(-size // min(self.threads, -(-size // _GRAIN)))
            edges = np.union1d(np.arange(0, size + 1, self.run), np.arange(0, size, share))
            lengths = np.diff(edges)
            marks = np.arange(size) >= np.repeat(edges[1:] - lengths % width, lengths)
        return self._in_logical_order(marks)

    def each_run(self, function: Callable[..., Array], *tensors: Array) -> Array:
        """Apply a function of flat arrays to each innermost loop."""
        if 0 in self.shape:
            return tensors[0]
        runs = (np.transpose(tensor, self.order).reshape(-1, self.run) for tensor in tensors)
        return self._in_logical_order(np.concatenate(list(map(function, *runs))))

    def _in_logical_order(self, stored: Array) -> Array:
        return stored.reshape([self.shape[axis] for axis in self.order]).transpose(np.argsort(self.order))
