"""The rules that take an op to either end of what careful rounding can give.

Whatever a careful kernel does, it arrives at a value near the exact one and rounds that to a neighbouring code. So its
lowest result comes from moving each value down by the op's leeway before it is rounded, with ties going down, and its
highest from the opposite. Some arithmetic can also be done in an order that rounds once more: those give more rules.
"""

from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from qconform.reference.conventions.blockwise.leeway import block_orders
from qconform.reference.conventions.codes.narrow_floats import float8_rounding
from qconform.reference.conventions.codes.rounding import Rounder, nearest, tie_rule
from qconform.reference.conventions.kernels.floating import clamped
from qconform.reference.conventions.kernels.rescaling import rescaling
from qconform.reference.conventions.unweighted.averaging import Mean, averaging
from qconform.reference.conventions.unweighted.binary import addition
from qconform.reference.conventions.unweighted.blending import weighing
from qconform.reference.conventions.unweighted.placing import placement
from qconform.reference.conventions.weighted.bias import float_bias_in_use
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import CONVENTIONS, Rules, Step
from qconform.reference.tensors.formats import Format
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.loops import Loop
from qconform.reference.tensors.kernels.operands import Operand

#: The relative error of a multiplier that is cut to 15 bits, the narrowest in ordinary use. It covers float32 too.
MULTIPLIER_ERROR = 2.0**-14
#: The error of a multiplier with 8 bits after the point, which is enough to rescale an 8-bit code.
_IN_256THS = 2.0**-9
#: Where a gradient's mask ends within half a step, the usual tables of a function, and operands in a narrow type.
_USUAL_SHORTCUTS = (
    "gradient-mask-before-rounding",
    "gradient-mask-after-rounding",
    "function-from-table-of-513",
    "sigmoid-from-table-of-256",
    "softmax-from-tables-of-513",
    "weights-rounded-to-activation-type",
    "activation-scale-in-float16",
    "activation-sums-in-float16",
)


def extremes(rules: Rules, leeway: float, share: float, consulted: Container[Step[Any]]) -> Iterator[Rules]:
    """`rules`, with values moved by `leeway` steps and by a `share` of their size, in each order that applies."""
    moved = {side: _moved(rules, side, leeway, share) for side in (-1, 1)}
    yield from moved.values()
    for side, chosen in moved.items():
        yield from (chosen.but(step, form) for step, form in _orders(side) if step in consulted)


def _moved(rules: Rules, side: int, leeway: float, share: float) -> Rules:
    def to_integer(values: Array, up: Rounder) -> Array:
        furthest = side * f64(values) * (1 + share * np.sign(side * values)) + leeway
        return np.asarray(side * np.floor(furthest + 0.5), np.asarray(values).dtype)

    def to_float(steps: Array, code: Format) -> Array:
        return code.nearest(
            np.where(np.abs(steps) < code.limits[1], steps + side * leeway * code.spacing(steps), steps)
        )

    return rules.but(tie_rule, to_integer).but(float8_rounding, to_float)


def _orders(side: int) -> list[tuple[Step[Any], Callable[..., Any]]]:
    def short_multiplier(x: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
        error = np.minimum(np.abs(x.steps) * _IN_256THS, 0.5)
        return _rounded_apart([f64(x.steps) * x.scale / grid.scale + side * error], grid, rules)

    return [
        (float_bias_in_use, CONVENTIONS["integer-bias"].form),
        (addition, _operands_apart),
        (rescaling, _zero_point_apart),
        (rescaling, short_multiplier),
        (averaging, _zero_point_of_mean_apart),
        (averaging, _divided_first),
        (averaging, CONVENTIONS["mean-of-stored-codes-truncated"].form),
        (weighing, CONVENTIONS["weights-cut-to-1024ths"].form),
        *((placement, convention.form) for convention in placement.conventions if not convention.fault),
        *block_orders(side),
        *((CONVENTIONS[name].step, CONVENTIONS[name].form) for name in _USUAL_SHORTCUTS),
    ]


def _rounded_apart(parts: list[Array], grid: Grid, rules: Rules) -> Array:
    return clamped(sum((nearest(part, rules) for part in parts), f64(grid.zero_point)), grid, rules)


def _operands_apart(a: Operand, b: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    return _rounded_apart([f64(x.steps) * x.scale / grid.scale for x in (a, b)], grid, rules)


def _zero_point_apart(x: Operand, grid: Grid, loop: Loop, rules: Rules) -> Array:
    return _rounded_apart([f64(part) * x.scale / grid.scale for part in (x.codes, -x.zero_point)], grid, rules)


def _zero_point_of_mean_apart(mean: Mean, grid: Grid, rules: Rules) -> Array:
    shift = mean.stored_offset / mean.counts * mean.scale / grid.scale
    return _rounded_apart([mean.steps(grid) + shift, -shift], grid, rules)


def _divided_first(mean: Mean, grid: Grid, rules: Rules) -> Array:
    """The mean is rounded on the input's grid, and then rescaled."""
    whole = nearest(f64(mean.sums / mean.counts), rules)
    return averaging.standard(replace(mean, sums=whole, counts=f32(1)), grid, rules)
