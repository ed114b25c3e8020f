"""One forward and backward pass through a quantizer whose parameters are learned."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qconform.reference.blocks.on_grid import GRID_BASIS, grid_noise
from qconform.reference.conventions.codes.encoding import decode, encode
from qconform.reference.conventions.training.gradients import (
    Position,
    channel_view,
    clipped_end,
    clipped_slope,
    empty_sum,
    inner_slope,
    locate,
    slope_choice,
)
from qconform.reference.core.arguments import as_axis, require
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.floats import SMALLEST_SUBNORMAL, gamma
from qconform.reference.tensors.grid import Grid

_WIDEST_CODE = 2**16


def check_codes(qmin: int, qmax: int) -> None:
    require(qmin < qmax, "qmin", "is not below qmax; give two codes or more")
    for name, code in (("qmin", qmin), ("qmax", qmax)):
        require(abs(code) < _WIDEST_CODE, name, f"{code} is wider than 16 bits; give a smaller code")


@dataclass(frozen=True)
class Pass:
    """The tensors of one pass. The parameters' gradients have one value a channel, or are scalars."""

    shape: tuple[int, ...]
    #: The axes that a parameter's gradient sums over, in the shape of the tensors below.
    summed: tuple[int, ...]
    grad: Array
    offset: Array | None
    grid: Grid
    at: Position
    inside: Array
    rules: Rules

    @classmethod
    def through(
        cls,
        x: Array,
        grad: Array,
        grid: Grid,
        axis: int | None,
        mask: Callable[[Position], Array],
        rules: Rules,
        offset: Array | None = None,
    ) -> Pass:
        """`grid` and `offset` hold one value for all, or one a channel. `mask` says which values are inside."""
        shape = view = x.shape
        if axis is not None:
            view, axis = rules[channel_view](shape, as_axis(axis, x.ndim))
        along = [-1 if dimension == axis else 1 for dimension in range(len(view))]
        grid = replace(grid, scale=grid.scale.reshape(along), zero_point=grid.zero_point.reshape(along))
        x = x.reshape(view)
        if offset is not None:
            offset = offset.reshape(along)
            x = f32(x - offset)
        at = locate(x, grid, rules)
        summed = tuple(dimension for dimension in range(len(view)) if dimension != axis)
        return cls(shape, summed, f64(grad).reshape(view), offset, grid, at, np.asarray(mask(at)), rules)

    def y(self) -> Expected:
        value = decode(encode(self.at.x, self.grid, self.rules), self.grid, self.rules)
        bound, basis = grid_noise(value), GRID_BASIS
        if self.offset is not None:
            value = f32(value + self.offset)
            bound, basis = bound + gamma(2) * np.abs(f64(value)), f"{basis}; and 2 in adding the offset"
        y = Expected.within(value, bound, basis, scale=np.abs(self.grid.scale), unjudged=np.isnan(self.at.x))
        return y.moved(lambda values: values.reshape(self.shape))

    def dx(self) -> Expected:
        value = np.where(self.inside, self.grad, 0.0).reshape(self.shape)
        basis = "3 float32 roundings, for a gradient that is multiplied by the scale and divided again"
        return Expected.within(
            f32(value), gamma(3) * np.abs(value), basis, unjudged=np.isnan(self.at.x).reshape(self.shape)
        )

    def dscale(self, factor: Array | float) -> Expected:
        """The scale's gradient, times `factor`.

        Automatic differentiation sums grad * round(v) and grad * v apart, so the bound counts both in full.
        """
        at, rules = self.at, self.rules
        clipped = rules[clipped_slope](rules[clipped_end](at), at.grid)
        slopes = rules[slope_choice](self.inside, rules[inner_slope](at), clipped)
        v = np.abs(f64(at.x) / f64(at.grid.scale))
        sizes = np.where(self.inside, 2 * v + np.minimum(v, 0.5), np.abs(clipped))
        shifts = np.where(self.inside, np.abs(at.grid.zero_point), 0.0)
        total = self._total(slopes, gamma(self._terms + 8) * sizes + gamma(4) * shifts, factor)
        if at.x.size == 0:
            return Expected.exact(f32(np.zeros_like(total.value) + rules[empty_sum](at.grid.scale).sum(self.summed)))
        return total

    def dshift(self, factor: Array | float) -> Expected:
        """The gradient of an offset, times `factor`: that of every clipped value.

        Automatic differentiation finds it as the sum of all minus the sum of those inside.
        """
        return self._total(~self.inside, gamma(self._terms + 4) * (1.0 + self.inside), factor)

    @property
    def _terms(self) -> int:
        # Past 2^23 terms, float32 can lose all of a sum, and gamma has no meaning.
        return min(math.prod(self.grad.shape[dimension] for dimension in self.summed), 2**23)

    def _total(self, slopes: Array, errors: Array, factor: Array | float) -> Expected:
        value = (self.grad * slopes).sum(self.summed) * factor
        bound = (np.abs(self.grad) * errors).sum(self.summed) * np.abs(factor) + self._terms * SMALLEST_SUBNORMAL
        basis = f"a float32 sum of {self._terms} terms in any order, and the roundings within each term"
        return Expected.within(f32(value), bound, basis, unjudged=np.asarray(np.isnan(self.at.x).any(self.summed)))
