"""Generators that aim at the case's own grid: its ties, its edges and its codes."""

from typing import Any

import numpy as np

from qconform.reference.arguments import require
from qconform.reference.floats import Array, f32, f64
from qconform.reference.grid import Grid, complete_range
from qconform.spec.generators import Source, check_shape, generator


def grid_of(source: Source, shape: list[int]) -> Grid:
    """The grid that the case's params describe."""
    check_shape(shape)
    given: dict[str, Any] = {"qmin": None, "qmax": None, "axis": None, **source.arguments}
    require({"scale", "zero_point"} <= given.keys(), "generator", "needs an op with a scale; choose another")
    if "dtype" in given:
        complete_range(given)
    tensor = np.broadcast_to(f32(0), shape)
    return Grid.over(tensor, given["scale"], given["zero_point"], given["qmin"], given["qmax"], given["axis"])


def real_values(codes: Array, grid: Grid) -> Array:
    return f32((codes - f64(grid.zero_point)) * f64(grid.scale))


def nudge(values: Array, ulps: Array) -> Array:
    """Move each float32 one place down, not at all, or one place up, for -1, 0 and 1."""
    return np.where(ulps == 0, values, np.nextafter(values, f32(np.copysign(np.inf, ulps))))


@generator
def ties(source: Source, shape: list[int]) -> Array:
    """Values halfway between two codes, or one ulp to either side. A quarter are the ties nearest to zero."""
    grid = grid_of(source, shape)
    anywhere = source.integers(shape, grid.qmin, grid.qmax - 1)
    near_zero = np.clip(grid.zero_point + source.integers(shape, -3, 2), grid.qmin, grid.qmax - 1)
    below = np.where(source.unit(shape) < 0.25, near_zero, anywhere)
    return nudge(real_values(f64(below) + 0.5, grid), source.integers(shape, -1, 1))


@generator
def edges(source: Source, shape: list[int]) -> Array:
    """Values at quarter steps around both ends of the range, and one ulp to either side; 54 cover them all."""
    grid = grid_of(source, shape)
    position = np.arange(check_shape(shape)).reshape(shape)
    ends = np.where(position % 2, grid.qmax, grid.qmin)
    return nudge(real_values(ends + (position // 6 % 9 - 4) / 4, grid), position // 2 % 3 - 1)


@generator
def spread(source: Source, shape: list[int], margin: float = 0.1) -> Array:
    """Ordinary values across the range, and past each end by `margin` times its width."""
    grid = grid_of(source, shape)
    return real_values(grid.qmin + (source.unit(shape) * (1 + 2 * margin) - margin) * f64(grid.steps), grid)


@generator
def codes(source: Source, shape: list[int]) -> Array:
    """Every code of the range in turn."""
    grid = grid_of(source, shape)
    return grid.qmin + np.arange(check_shape(shape)).reshape(shape) % (grid.qmax - grid.qmin + 1)
