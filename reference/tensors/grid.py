"""The grid of real values that a scale, a zero point and a range of codes describe."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from qconform.reference.core.arguments import InvalidArgument, as_axis, as_tensor, require, require_choice
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.registry import Arguments

CodeType = Literal["int8", "uint8"]
#: The codes that integer kernels take and yield.
ActivationType = Literal["int8", "uint8", "int16"]
#: No guard raises a scale further than this, unless all values are 0. Then it may be 1.
HIGHEST_FLOOR = 1e-4

Scale = float | list[float]
ZeroPoint = int | list[int]
#: These may also be nested lists, with one value a block.
BlockScale = float | list[float | list[Any]]
BlockZeroPoint = int | list[int | list[Any]]


def complete_range(arguments: Arguments, types: Any = CodeType) -> None:
    """Default `qmin` and `qmax` to the limits of `dtype`, and check that they lie within them."""
    dtype = arguments["dtype"]
    require_choice("dtype", dtype, get_args(types))
    limits = np.iinfo(dtype)
    complete_limits(arguments, limits.min, limits.max)


def complete_activation_range(arguments: Arguments) -> None:
    complete_range(arguments, ActivationType)


def keep_input_grid(arguments: Arguments) -> None:
    """Default the scale and the zero point of `y` to those of `x`."""
    for name in ("scale", "zero_point"):
        if arguments[f"y_{name}"] is None:
            arguments[f"y_{name}"] = arguments[f"x_{name}"]


def complete_limits(arguments: Arguments, lowest: int, highest: int) -> None:
    for name, limit in (("qmin", lowest), ("qmax", highest)):
        if arguments[name] is None:
            arguments[name] = limit
        fits = lowest <= arguments[name] <= highest
        require(fits, name, f"{arguments[name]} is outside {arguments['dtype']}; give {lowest} to {highest}")
    require(arguments["qmin"] < arguments["qmax"], "qmin", "is not below qmax; give two codes or more")


def along_axis(field: str, values: Array, shape: tuple[int, ...], axis: int | None) -> Array:
    """Shape one value, or one a channel, so that it broadcasts against a tensor of `shape`."""
    if axis is None:
        require(values.size == 1, field, "has several values; give one, or name the channel `axis`")
        return values.reshape(())
    axis = as_axis(axis, len(shape))
    if values.ndim > 1 or (values.ndim == 1 and values.size != shape[axis]):
        channels = f"axis {axis} has {shape[axis]} channels"
        raise InvalidArgument(field, f"has {values.size} values, but {channels}; give one for each")
    return values.reshape([-1 if dimension == axis else 1 for dimension in range(len(shape))])


def over_blocks(field: str, values: Array, shape: tuple[int, ...], axis: int | None, block_size: int) -> Array:
    """Repeat one value a block for each element of a tensor of `shape`. The last block may be short."""
    require(block_size >= 1, "block_size", f"{block_size} is no length; give 1 or more")
    if axis is None:
        raise InvalidArgument("block_size", "needs a direction; name the `axis` that the blocks lie along")
    axis = as_axis(axis, len(shape))
    if values.ndim == 0:
        return values
    blocks = [*shape[:axis], -(-shape[axis] // block_size), *shape[axis + 1 :]]
    if list(values.shape) != blocks:
        raise InvalidArgument(field, f"has shape {list(values.shape)}; give one value a block, in shape {blocks}")
    return np.take(values, np.arange(shape[axis]) // block_size, axis)


def as_scale(field: str, scale: Scale | BlockScale) -> Array:
    if type(scale) is float and 1e-37 < scale < 1e38:  # a search comes here in every trial
        return f32(scale)
    values = as_tensor(field, scale, "float32")
    usable = (values > 0) & (values < np.inf)
    if not usable.all():
        raise InvalidArgument(field, f"{values[~usable][0]} is no scale; give a positive, finite float32")
    return values


def as_zero_point(field: str, zero_point: ZeroPoint | BlockZeroPoint, qmin: int, qmax: int) -> Array:
    if type(zero_point) is int and qmin <= zero_point <= qmax:
        return f32(zero_point)
    values = as_tensor(field, zero_point, "int32")
    inside = (values >= qmin) & (values <= qmax)
    if not inside.all():
        raise InvalidArgument(field, f"{values[~inside][0]} is outside the range; give {qmin} to {qmax}")
    return f32(values)


@dataclass(frozen=True)
class Grid:
    """`scale` and `zero_point` are float32, and broadcast against the tensor."""

    scale: Array
    zero_point: Array
    qmin: int
    qmax: int

    @classmethod
    def over(
        cls,
        x: Array,
        scale: Scale | BlockScale,
        zero_point: ZeroPoint | BlockZeroPoint,
        qmin: int,
        qmax: int,
        axis: int | None,
        block_size: int | None = None,
    ) -> Grid:
        """Check the params of a per-tensor, per-channel or per-block grid for `x`."""

        def spread(field: str, values: Array) -> Array:
            if block_size is None:
                return along_axis(field, values, x.shape, axis)
            return over_blocks(field, values, x.shape, axis, block_size)

        return cls(
            spread("scale", as_scale("scale", scale)),
            spread("zero_point", as_zero_point("zero_point", zero_point, qmin, qmax)),
            qmin,
            qmax,
        )

    @property
    def steps(self) -> Array:
        return f32(self.qmax - self.qmin)

    @property
    def low(self) -> Array:
        """The real value of `qmin`."""
        return f32((f32(self.qmin) - self.zero_point) * self.scale)

    @property
    def high(self) -> Array:
        """The real value of `qmax`: the clipping threshold."""
        return f32((f32(self.qmax) - self.zero_point) * self.scale)
