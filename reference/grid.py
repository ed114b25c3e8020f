"""The grid of real values that a scale, a zero point and a range of codes describe."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from qconform.reference.arguments import InvalidArgument, as_axis, as_tensor, require, require_choice
from qconform.reference.floats import Array, f32
from qconform.reference.registry import Arguments

CodeType = Literal["int8", "uint8"]
Scale = float | list[float]
ZeroPoint = int | list[int]


def complete_range(arguments: Arguments) -> None:
    """Default `qmin` and `qmax` to the limits of `dtype`, and check that they lie within them."""
    dtype = arguments["dtype"]
    require_choice("dtype", dtype, get_args(CodeType))
    limits = np.iinfo(dtype)
    for name, limit in (("qmin", limits.min), ("qmax", limits.max)):
        if arguments[name] is None:
            arguments[name] = limit
        fits = limits.min <= arguments[name] <= limits.max
        require(fits, name, f"{arguments[name]} is outside {dtype}; give {limits.min} to {limits.max}")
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


def as_scale(field: str, scale: Scale) -> Array:
    values = as_tensor(field, scale, "float32")
    usable = (values > 0) & (values < np.inf)
    if not usable.all():
        raise InvalidArgument(field, f"{values[~usable][0]} is no step size; give a positive, finite float32")
    return values


def as_zero_point(field: str, zero_point: ZeroPoint, qmin: int, qmax: int) -> Array:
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
    def over(cls, x: Array, scale: Scale, zero_point: ZeroPoint, qmin: int, qmax: int, axis: int | None) -> Grid:
        """Check the params of a per-tensor or per-channel grid for `x`."""
        return cls(
            along_axis("scale", as_scale("scale", scale), x.shape, axis),
            along_axis("zero_point", as_zero_point("zero_point", zero_point, qmin, qmax), x.shape, axis),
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
