"""Checking and converting the arguments of ops."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from qconform.reference.core.arrays import Array

#: The most elements that padding, broadcasting or a product may make of an op's inputs.
MAX_DERIVED_ELEMENTS = 1 << 28


class InvalidArgument(ValueError):
    """An input or param that the op cannot take. `problem` says what is wrong and what to give instead."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem


def require(condition: Any, field: str, problem: str) -> None:
    if not condition:
        raise InvalidArgument(field, problem)


def require_choice(field: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InvalidArgument(field, f"{value!r} is not known; use one of {', '.join(choices)}")


def as_tensor(field: str, values: Any, dtype: str) -> Array:
    """Convert to a C-ordered array of `dtype`. Floats round; integers must be whole and must fit."""
    try:
        given = np.asarray(values)
    except ValueError:
        raise InvalidArgument(field, "is ragged; give every row the same length") from None
    if given.dtype != dtype:
        require(given.dtype.kind in "iuf", field, "holds something other than numbers; give numbers only")
        if np.dtype(dtype).kind in "iu" and given.size:
            limits = np.iinfo(dtype)
            fits = (given == np.floor(given)) & (given >= limits.min) & (given <= limits.max)
            if not fits.all():
                advice = f"give whole numbers from {limits.min} to {limits.max}"
                raise InvalidArgument(field, f"{given[~fits][0]} is not a value of {dtype}; {advice}")
    with np.errstate(over="ignore"):
        return np.asarray(given, dtype=dtype, order="C")


def as_axis(axis: int, rank: int) -> int:
    """Return the axis counted from the front."""
    if not -rank <= axis < rank:
        raise InvalidArgument("axis", f"a tensor of rank {rank} has no axis {axis}; give an axis that it has")
    return axis % rank


def require_room(field: str, shape: Sequence[int]) -> None:
    """Refuse an output or a padded input of this shape before it is allocated."""
    if math.prod(shape) > MAX_DERIVED_ELEMENTS:
        limit = f"past the limit of {MAX_DERIVED_ELEMENTS:,} elements"
        raise InvalidArgument(field, f"leads to a tensor of shape {list(shape)}, {limit}; split the case")


def require_shape(field: str, tensor: Array, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise InvalidArgument(field, f"has shape {list(tensor.shape)}; give it shape {list(shape)}")


def require_axes(field: str, tensor: Array, rank: int, axes: str) -> None:
    """`axes` names them, as in "[out, k]"."""
    if tensor.ndim != rank or not tensor.size:
        raise InvalidArgument(field, f"has shape {list(tensor.shape)}; give {axes}, none of them 0")


def as_finite(field: str, values: Any) -> Array:
    tensor = as_tensor(field, values, "float32")
    require(np.isfinite(tensor).all(), field, "holds NaN or infinity; give finite float32 values")
    return tensor


def one_or_each(field: str, values: Array, count: int, of: str) -> Array:
    """One value, without an axis, or one for each of `count` things. `of` names such a thing."""
    if values.size == 1:
        return values.reshape(())
    require(values.shape == (count,), field, f"has {values.size} values; give one, or {count}: one for each {of}")
    return values
