"""Resizing quantized images."""

import math
from dataclasses import replace
from fractions import Fraction
from typing import Literal, get_args

import numpy as np

from qconform.reference.conventions.kernels.floating import domain
from qconform.reference.conventions.kernels.rescaling import rescaling
from qconform.reference.conventions.unweighted.blending import blending, float_blend, reading, weighing, written
from qconform.reference.conventions.unweighted.placing import midway, placement
from qconform.reference.core.arguments import as_tensor, require, require_choice, require_room
from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.rational import rational
from qconform.reference.tensors.grid import ActivationType, keep_input_grid
from qconform.reference.tensors.kernels.arguments import check_type, images_of
from qconform.reference.tensors.kernels.convolution import Pair, as_pair
from qconform.reference.tensors.kernels.loops import Layout, Loop, memory_order
from qconform.reference.tensors.kernels.operands import Operand, whole_grid
from qconform.reference.tensors.kernels.sampling import Axis, Coordinates, NearestRule, Sampling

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
    rows, columns = (rules[placement](axis, rules) for axis in axes)
    if mode == "nearest":
        down, across = (rules[midway](taps).nearest(nearest_rule) for taps in (rows, columns))
        picked = x.take(down, 2).take(across, 3)
        if (operand.scale, operand.zero_point) != (grid.scale, grid.zero_point):
            picked = rules[rescaling](replace(operand, codes=picked), grid, Loop.flat(picked, layout), rules)
        return {"y": Expected.exact(picked.astype(dtype))}
    images, sampling = rules[reading](x, Sampling(*map(rules[weighing], (rows, columns))))
    operand = replace(operand, codes=images)

    def on_codes() -> Array:
        return rules[blending](operand, sampling, grid, rules)

    def of_floats(values: Array) -> Array:
        return rules[float_blend](values, sampling, rules)

    codes = rules[domain](on_codes, of_floats, [operand], grid, None, rules)
    return {"y": Expected.exact(rules[written](codes, x).astype(dtype))}
