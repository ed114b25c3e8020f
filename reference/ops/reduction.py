"""The mean and the sum of a quantized tensor along some of its axes."""

import math
from dataclasses import replace

import numpy as np

from qconform.reference.conventions.kernels.floating import domain
from qconform.reference.conventions.unweighted.averaging import Mean, averaging, float_sum
from qconform.reference.core.arguments import as_tensor, require
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.grid import ActivationType, Grid, keep_input_grid
from qconform.reference.tensors.kernels.arguments import check_type
from qconform.reference.tensors.kernels.loops import Loop
from qconform.reference.tensors.kernels.operands import Operand, whole_grid

Axes = int | list[int]


def _complete(arguments: Arguments) -> None:
    """List the axes in order, counted from the front."""
    check_type(arguments)
    keep_input_grid(arguments)
    x = as_tensor("x", arguments["x"], arguments["dtype"])
    require(x.ndim and x.size, "x", f"has shape {list(x.shape)}; give one axis or more, none of them of length 0")
    given = range(x.ndim) if arguments["axes"] is None else as_tensor("axes", arguments["axes"], "int64").ravel()
    axes = sorted({int(axis) % x.ndim for axis in given if -x.ndim <= axis < x.ndim})
    require(0 < len(axes) == len(given), "axes", f"is {arguments['axes']}; name axes that x has, each of them once")
    arguments["axes"] = axes


def _reduced(x: Operand, axes: Axes, keep_dims: bool, count: int, grid: Grid, rules: Rules) -> Outputs:
    """The sums over `count`."""
    along = tuple(np.ravel(axes).tolist())

    def on_codes() -> Array:
        sums = x.steps.sum(along, np.float64, keepdims=True)
        loop = replace(Loop.flat(sums), run=next((size for size in sums.shape[::-1] if size > 1), 1))
        mean = Mean(sums, np.asarray(count), x.scale, x.zero_point, loop, np.asarray(x.codes.size // sums.size))
        return rules[averaging](mean, grid, rules)

    def of_floats(values: Array) -> Array:
        return f32(rules[float_sum](values, along) / f32(count))

    codes = rules[domain](on_codes, of_floats, [x], grid, None, rules).astype(x.codes.dtype)
    return {"y": Expected.exact(codes if keep_dims else codes.squeeze(along))}


@op(inputs={"x": "dtype"}, complete=_complete)
def qmean(
    x: Array,
    *,
    x_scale: float,
    x_zero_point: int,
    dtype: ActivationType,
    y_scale: float = DERIVED,
    y_zero_point: int = DERIVED,
    axes: Axes = DERIVED,
    keep_dims: bool = False,
    rules: Rules,
) -> Outputs:
    """Average along `axes`, or along all: the exact mean of the real values, rounded once.

    Global pooling is the mean along an image's height and width. The output has the input's grid unless it is given
    one.

    >>> qmean(x=[[1, 2], [2, 3]], x_scale=0.1, x_zero_point=0, dtype="int8", axes=1).tolist()
    [2, 2]
    """
    operand, grid = Operand.of("x", x, x_scale, x_zero_point), whole_grid("y", y_scale, y_zero_point, dtype)
    return _reduced(operand, axes, keep_dims, math.prod(x.shape[axis] for axis in np.ravel(axes)), grid, rules)


@op(inputs={"x": "dtype"}, complete=_complete)
def qsum(
    x: Array,
    *,
    x_scale: float,
    x_zero_point: int,
    dtype: ActivationType,
    y_scale: float = DERIVED,
    y_zero_point: int = DERIVED,
    axes: Axes = DERIVED,
    keep_dims: bool = False,
    rules: Rules,
) -> Outputs:
    """Add up along `axes`, or along all: the exact sum of the real values, rounded once.

    >>> qsum(x=[[2, 3], [127, 127]], x_scale=1.0, x_zero_point=1, y_scale=2.0, dtype="int8", axes=1).tolist()
    [3, 127]
    """
    operand, grid = Operand.of("x", x, x_scale, x_zero_point), whole_grid("y", y_scale, y_zero_point, dtype)
    return _reduced(operand, axes, keep_dims, 1, grid, rules)
