"""Generators that aim at the case's own grid: its ties, its edges and its codes."""

from typing import Any

import numpy as np

from qconform.reference.core.arguments import require
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.tensors.formats import complete_format, has_float_codes, numpy_type
from qconform.reference.tensors.grid import Grid
from qconform.spec.generators import Source, check_shape, generator


def grid_of(source: Source, shape: list[int]) -> Grid:
    """The grid that the case's params describe."""
    check_shape(shape)
    given: dict[str, Any] = {"qmin": None, "qmax": None, "axis": None, "block_size": None, **source.arguments}
    require({"scale", "zero_point"} <= given.keys(), "generator", "needs an op with a scale; choose another")
    if "dtype" in given:
        given.setdefault("float_dtype", "float32")
        complete_format(given)
    tensor = np.broadcast_to(f32(0), shape)
    return Grid.over(tensor, *(given[name] for name in ("scale", "zero_point", "qmin", "qmax", "axis", "block_size")))


def real_values(codes: Array, grid: Grid) -> Array:
    return f32((codes - f64(grid.zero_point)) * f64(grid.scale))


def nudge(values: Array, ulps: Array, float_dtype: str = "float32") -> Array:
    """Round to a float type, then move one place down, not at all, or one place up, for -1, 0 and 1."""
    start, goal = (f32(array).astype(numpy_type(float_dtype)) for array in (values, np.copysign(np.inf, ulps)))
    return np.where(ulps == 0, f32(start), f32(np.nextafter(start, goal)))


def _float_type(source: Source) -> str:
    return str(source.arguments.get("float_dtype", "float32"))


def _float8_codes(source: Source) -> Array | None:
    """Every finite code in order, if the case's type is a float8."""
    dtype = source.arguments.get("dtype", "")
    if not has_float_codes(dtype):
        return None
    values = f64(np.arange(256, dtype=np.uint8).view(numpy_type(dtype)))
    return np.unique(values[np.isfinite(values)] + 0.0)


@generator
def ties(source: Source, shape: list[int]) -> Array:
    """Values halfway between two codes, or one ulp to either side. A quarter are the ties nearest to zero.

    For float8 they come in turn, with the two at which it overflows; 768 cover them all.
    """
    grid = grid_of(source, shape)
    if (float8 := _float8_codes(source)) is not None:
        beyond = 2 * float8[-1] - float8[-2]
        ends = np.concatenate([[-beyond], float8, [beyond]])
        position = np.arange(check_shape(shape)).reshape(shape)
        halfway = ((ends[1:] + ends[:-1]) / 2)[position // 3 % (len(ends) - 1)]
        return nudge(real_values(halfway, grid), position % 3 - 1, _float_type(source))
    anywhere = source.integers(shape, grid.qmin, grid.qmax - 1)
    near_zero = np.clip(grid.zero_point + source.integers(shape, -3, 2), grid.qmin, grid.qmax - 1)
    below = np.where(source.unit(shape) < 0.25, near_zero, anywhere)
    return nudge(real_values(f64(below) + 0.5, grid), source.integers(shape, -1, 1), _float_type(source))


@generator
def edges(source: Source, shape: list[int]) -> Array:
    """Values at quarter steps around both ends of the range, and one ulp to either side; 54 cover them all."""
    grid = grid_of(source, shape)
    position = np.arange(check_shape(shape)).reshape(shape)
    ends = np.where(position % 2, grid.qmax, grid.qmin)
    return nudge(real_values(ends + (position // 6 % 9 - 4) / 4, grid), position // 2 % 3 - 1, _float_type(source))


@generator
def spread(source: Source, shape: list[int], margin: float = 0.1) -> Array:
    """Ordinary values across the range, and past each end by `margin` times its width."""
    grid = grid_of(source, shape)
    return real_values(grid.qmin + (source.unit(shape) * (1 + 2 * margin) - margin) * f64(grid.steps), grid)


@generator
def codes(source: Source, shape: list[int], stride: int = 1) -> Array:
    """Every code of the range in turn, or every `stride`-th, wrapping around. For float8, the finite ones."""
    grid = grid_of(source, shape)
    require(1 <= stride <= 2**16, "stride", f"{stride} is no distance between codes; give 1 to 65536")
    position = np.arange(check_shape(shape)).reshape(shape) * stride
    if (float8 := _float8_codes(source)) is not None:
        return np.asarray(float8[position % len(float8)])
    return grid.qmin + position % (grid.qmax - grid.qmin + 1)
