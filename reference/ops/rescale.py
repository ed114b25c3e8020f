"""Bringing quantized tensors onto another grid, alone or side by side."""

import numpy as np

from qconform.reference.conventions.kernels.rescaling import rescaling
from qconform.reference.core.arguments import InvalidArgument, as_axis, require
from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.grid import ActivationType, Scale, ZeroPoint
from qconform.reference.tensors.kernels.arguments import check_type, complete_types
from qconform.reference.tensors.kernels.loops import Layout, Loop
from qconform.reference.tensors.kernels.operands import Operand, output_grid


@op(inputs={"x": "dtype"}, complete=complete_types, elementwise=True)
def requantize(
    x: Array,
    *,
    x_scale: float,
    x_zero_point: int,
    y_scale: float,
    y_zero_point: int,
    dtype: ActivationType,
    y_dtype: ActivationType = DERIVED,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    rules: Rules,
) -> Outputs:
    """Move codes to another grid, and to another type if `y_dtype` is given: their exact values, rounded once.

    >>> requantize(x=[1, 3, 100], x_scale=1.0, x_zero_point=0, y_scale=2.0, y_zero_point=1, dtype="int8").tolist()
    [1, 3, 51]
    """
    grid = output_grid(y_scale, y_zero_point, y_dtype, qmin, qmax)
    codes = rules[rescaling](Operand.of("x", x, x_scale, x_zero_point), grid, Loop.flat(x), rules)
    return {"y": Expected.exact(codes.astype(y_dtype))}


def _complete_parts(arguments: Arguments) -> None:
    """Give each input a scale and a zero point of its own."""
    check_type(arguments)
    require(arguments["d"] is None or arguments["c"] is not None, "d", "is given without c; name the third input c")
    count = sum(arguments[name] is not None for name in "abcd")
    for field in ("x_scale", "x_zero_point"):
        values = np.ravel(arguments[field]).tolist()
        require(len(values) in (1, count), field, f"has {len(values)} values; give one, or one for each of {count}")
        arguments[field] = values * (count // len(values))


@op(inputs=dict.fromkeys("abcd", "dtype"), complete=_complete_parts)
def qconcat(
    a: Array,
    b: Array,
    c: Array | None = None,
    d: Array | None = None,
    *,
    x_scale: Scale,
    x_zero_point: ZeroPoint,
    y_scale: float,
    y_zero_point: int,
    dtype: ActivationType,
    axis: int,
    relu: bool = False,
    layout: Layout = "contiguous",
    rules: Rules,
) -> Outputs:
    """Join two to four quantized tensors along `axis`, each requantized to the output's grid.

    `x_scale` and `x_zero_point` have one value for all the inputs, or one for each.

    >>> grids = dict(x_scale=[1.0, 4.0], x_zero_point=0, y_scale=2.0, y_zero_point=0)
    >>> qconcat(a=[1, 3], b=[5], dtype="uint8", axis=0, **grids).tolist()
    [0, 2, 10]
    """
    parts = {name: x for name, x in zip("abcd", (a, b, c, d), strict=True) if x is not None}
    axis, limits = as_axis(axis, a.ndim), np.iinfo(dtype)
    grid, joined = output_grid(y_scale, y_zero_point, dtype, limits.min, limits.max, relu), []
    scales, zero_points = np.ravel(x_scale).tolist(), np.ravel(x_zero_point).tolist()
    for (name, x), scale, zero_point in zip(parts.items(), scales, zero_points, strict=True):
        if x.ndim != a.ndim or any(x.shape[other] != a.shape[other] for other in range(a.ndim) if other != axis):
            shapes = f"has shape {list(x.shape)}, and a has {list(a.shape)}"
            raise InvalidArgument(name, f"{shapes}; let them differ along axis {axis} only")
        by_channels = x.ndim == 4 and axis == 1 and layout == "channels_last"
        loop = Loop.over_channels(x) if by_channels else Loop.flat(x, layout)
        joined.append(rules[rescaling](Operand.of("x", x, scale, zero_point), grid, loop, rules))
    return {"y": Expected.exact(np.concatenate(joined, axis).astype(dtype))}
