"""Generators of codes for the kernels that have no weights."""

from typing import Literal, get_args

import numpy as np

from qconform.reference.core.arguments import as_tensor, require, require_choice
from qconform.reference.core.arrays import Array, f64
from qconform.reference.tensors.grid import ActivationType
from qconform.reference.tensors.operands import whole_grid
from qconform.spec.generators import Source, check_shape, generator

#: `tying` picks among so many partners of a code.
_CANDIDATES = 6


def _every_code(source: Source) -> Array:
    require("dtype" in source.arguments, "generator", "needs an op with a dtype; choose another")
    require_choice("dtype", source.arguments["dtype"], get_args(ActivationType))
    limits = np.iinfo(source.arguments["dtype"])
    return np.arange(limits.min, limits.max + 1)


def _require_two_operands(source: Source) -> None:
    require("b_scale" in source.arguments, "generator", "needs an op with operands a and b; choose another")


@generator
def pairs(source: Source) -> Array:
    """All 65,536 pairs of codes. Name it for both `a` and `b`."""
    _require_two_operands(source)
    codes = _every_code(source)
    return np.tile(codes, codes.size) if "a" in source.arguments else np.repeat(codes, codes.size)


@generator
def any_code(source: Source, shape: list[int]) -> Array:
    """Random codes from the whole range of `dtype`."""
    codes = _every_code(source)
    return source.integers(shape, codes[0], codes[-1])


@generator
def each_code(source: Source, shape: list[int]) -> Array:
    """Every code of `dtype` in turn, 37 apart, so that even a short run spans the range."""
    codes = _every_code(source)
    return codes[np.arange(check_shape(shape)) * 37 % codes.size].reshape(shape)


@generator
def tying(source: Source, by: Literal["sum", "product"], shape: list[int] | None = None) -> Array:
    """For `b`: the codes whose sum or product with those of `a` lands nearest to a tie, and does not saturate.

    `shape` is that of `a`, unless it is given as one that `a` broadcasts to.
    """
    _require_two_operands(source)
    require("a" in source.arguments, "generator", "makes b to suit a; choose another for a")
    given, codes = source.arguments, _every_code(source)
    a, b, y = (whole_grid(name, given[f"{name}_scale"], given[f"{name}_zero_point"], given["dtype"]) for name in "aby")
    first, second = ((codes - f64(grid.zero_point)) * f64(grid.scale) for grid in (a, b))
    results = (np.add if by == "sum" else np.multiply).outer(first, second) / f64(y.scale) + f64(y.zero_point)
    # All that float32 noise can reach count as equally near, and are shuffled.
    distance = np.maximum(np.abs(results - np.floor(results) - 0.5), 1e-4 * (1 + source.unit(list(results.shape))))
    ranked = np.argsort(distance + ((results < y.qmin) | (results > y.qmax)), axis=1, kind="stable")
    rows = as_tensor("a", given["a"], given["dtype"]).astype(np.int64) - codes[0]
    if shape is not None:
        check_shape(shape)
        fits = len(shape) >= rows.ndim and all(m in (1, n) for m, n in zip(rows.shape[::-1], shape[::-1], strict=False))
        require(fits, "shape", f"is not one that a, {list(rows.shape)}, broadcasts to; make the two agree")
        rows = np.broadcast_to(rows, shape)
    return np.asarray(codes[ranked[rows, source.integers(list(rows.shape), 0, _CANDIDATES - 1)]])
