"""Resizing quantized images."""

import math
from dataclasses import replace
from fractions import Fraction
from typing import Literal, get_args

import numpy as np

from qconform.reference.conventions.resampling import blending, placement
from qconform.reference.core.arguments import as_tensor, require, require_choice, require_room
from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.rational import exact_total, rational
from qconform.reference.tensors.convolution import Pair, as_pair
from qconform.reference.tensors.grid import ActivationType, keep_input_grid
from qconform.reference.tensors.loops import Layout, memory_order
from qconform.reference.tensors.operands import Operand, whole_grid
from qconform.reference.tensors.sampling import Axis, Coordinates, NearestRule
from qconform.reference.tensors.unweighted import check_type, images_of

Mode = Literal["nearest", "bilinear"]


def _complete(arguments: Arguments) -> None:
    """Spell the size out, and the factor if there is one, so that an adapter gets pairs."""
    check_type(arguments)
    keep_input_grid(arguments)
    for name, choices in (("mode", Mode), ("coordinates", Coordinates), ("nearest_rule", NearestRule)):
        require_choice(name, arguments[name], get_args(choices))
    x, size = images_of(arguments), arguments["size"]
    memory_order(arguments["layout"], x)
    if arguments["factor"] is not None:
        factors = as_tensor("factor", arguments["factor"], "float32")
        usable = factors.shape in ((), (2,)) and np.all((factors > 0) & (factors < np.inf))
        require(usable, "factor", f"is {arguments['factor']}; give one positive number, or [height, width]")
        arguments["factor"] = np.broadcast_to(factors, 2).tolist()
        size = [math.floor(length * Fraction(by)) for length, by in zip(x.shape[2:], arguments["factor"], strict=True)]
        require(min(size), "factor", f"leaves an image of {size}; give a larger one")
        require_room("factor", [*x.shape[:2], *size])
        require(arguments["size"] in (None, size), "size", f"is not the {size} of the factor; give one of the two")
    require(size is not None, "size", "is missing; give the output's [height, width], or a factor")
    arguments["size"] = height, width = list(as_pair("size", size, 1))
    require_room("size", [*x.shape[:2], height, max(width, x.shape[3])])


@op(inputs={"x": "dtype"}, complete=_complete)
def qresize(
    x: Array,
    *,
    x_scale: float,
    x_zero_point: int,
    dtype: ActivationType,
    mode: Mode,
    size: Pair = DERIVED,
    factor: float | list[float] | None = None,
    coordinates: Coordinates = "half_pixel",
    nearest_rule: NearestRule = "round_prefer_floor",
    y_scale: float = DERIVED,
    y_zero_point: int = DERIVED,
    layout: Layout = "contiguous",
    rules: Rules,
) -> Outputs:
    """Resize an NCHW image, as ONNX's Resize defines: the exact real value at each new pixel, rounded once.

    Give `size`, or a `factor` by which the size is multiplied and then rounded down. The output has the input's grid
    unless it is given one.

    >>> qresize(x=[[[[0, 10]]]], x_scale=0.1, x_zero_point=0, dtype="int8", mode="bilinear", size=[1, 4]).tolist()
    [[[[0, 2, 8, 10]]]]
    """
    operand, grid = Operand.of("x", x, x_scale, x_zero_point), whole_grid("y", y_scale, y_zero_point, dtype)
    sizes = zip(x.shape[2:], as_pair("size", size, 1), strict=True)
    axes = [Axis(length, new, Fraction(new, length), coordinates) for length, new in sizes]
    if factor is not None:
        axes = [replace(axis, factor=rational(by)) for axis, by in zip(axes, np.ravel(factor), strict=True)]
    rows, columns = map(rules[placement], axes)
    if mode == "bilinear":
        return {"y": Expected(rules[blending](operand, rows, columns, grid, rules).astype(dtype))}
    picked = operand.steps.take(rows.nearest(nearest_rule), 2).take(columns.nearest(nearest_rule), 3)
    steps = exact_total((picked.astype(np.int64), rational(operand.scale) / rational(grid.scale)))
    return {"y": Expected(np.clip(np.rint(steps) + grid.zero_point, grid.qmin, grid.qmax).astype(dtype))}
