"""Generators of codes for the kernels that have no weights."""

from collections.abc import Callable
from typing import Literal, get_args

import numpy as np

from qconform.reference.core.arguments import as_tensor, require, require_choice
from qconform.reference.core.arrays import Array, f64
from qconform.reference.tensors.grid import ActivationType
from qconform.reference.tensors.kernels.operands import whole_grid
from qconform.spec.generators import Source, check_shape, generator

Combination = Literal["sum", "difference", "product", "squared_difference"]

_COMBINED: dict[Combination, Callable[[Array, Array], Array]] = {
    "sum": np.add,
    "difference": np.subtract,
    "product": np.multiply,
    "squared_difference": lambda a, b: np.square(a - b),
}
#: `tying` ranks so many partners of a code, which are all of an 8-bit type, and picks among the first few.
_PARTNERS, _CANDIDATES = 256, 6


def _every_code(source: Source) -> Array:
    require("dtype" in source.arguments, "generator", "needs an op with a dtype; choose another")
    require_choice("dtype", source.arguments["dtype"], get_args(ActivationType))
    limits = np.iinfo(source.arguments["dtype"])
    return np.arange(limits.min, limits.max + 1)


def _require_two_operands(source: Source) -> None:
    require("b_scale" in source.arguments, "generator", "needs an op with operands a and b; choose another")


@generator
def pairs(source: Source) -> Array:
    """All 65,536 pairs of 8-bit codes. Name it for both `a` and `b`."""
    _require_two_operands(source)
    codes = _every_code(source)
    require(codes.size == 256, "generator", "needs 8-bit codes, since int16 has 2^32 pairs; choose any_code or tying")
    return np.tile(codes, codes.size) if "a" in source.arguments else np.repeat(codes, codes.size)


@generator
def any_code(source: Source, shape: list[int]) -> Array:
    """Random codes from the whole range of `dtype`."""
    codes = _every_code(source)
    return source.integers(shape, codes[0], codes[-1])


@generator
def each_code(source: Source, shape: list[int]) -> Array:
    """Every code of `dtype` in turn, a seventh of the range apart, so that even a short run spans it."""
    codes = _every_code(source)
    return codes[np.arange(check_shape(shape)) * (codes.size // 7 | 1) % codes.size].reshape(shape)


@generator
def tying(source: Source, by: Combination, shape: list[int] | None = None) -> Array:
    """For `b`: the codes that bring the result with those of `a` nearest to a tie, and do not saturate it.

    `shape` is that of `a`, unless it is given as one that `a` broadcasts to.
    """
    _require_two_operands(source)
    require("a" in source.arguments, "generator", "makes b to suit a; choose another for a")
    given, codes = source.arguments, _every_code(source)
    firsts = as_tensor("a", given["a"], given["dtype"]).astype(np.int64)
    if shape is not None:
        check_shape(shape)
        pairs = zip(firsts.shape[::-1], shape[::-1], strict=False)
        fits = len(shape) >= firsts.ndim and all(m in (1, n) for m, n in pairs)
        require(fits, "shape", f"is not one that a, {list(firsts.shape)}, broadcasts to; make the two agree")
        firsts = np.broadcast_to(firsts, shape)
    lefts, partners = codes, codes
    if codes.size > _PARTNERS:
        lefts, partners = np.unique(firsts), source.integers([_PARTNERS], codes[0], codes[-1])
    a, b, y = (whole_grid(name, given[f"{name}_scale"], given[f"{name}_zero_point"], given["dtype"]) for name in "aby")
    first, second = ((side - f64(grid.zero_point)) * f64(grid.scale) for side, grid in ((lefts, a), (partners, b)))
    results = _COMBINED[by](first[:, None], second) / f64(y.scale) + f64(y.zero_point)
    # All that float32 noise can reach count as equally near, and are shuffled.
    distance = np.maximum(np.abs(results - np.floor(results) - 0.5), 1e-4 * (1 + source.unit(list(results.shape))))
    ranked = np.argsort(distance + ((results < y.qmin) | (results > y.qmax)), axis=1, kind="stable")
    rows = np.searchsorted(lefts, firsts)
    return np.asarray(partners[ranked[rows, source.integers(list(firsts.shape), 0, _CANDIDATES - 1)]])
