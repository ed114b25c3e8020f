"""Resizing an image of codes: where its new pixels lie, and how their neighbours are blended."""

import numpy as np

from qconform.reference.conventions.floating import clamped
from qconform.reference.conventions.rounding import nearest
from qconform.reference.core.arrays import Array
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.fixed_point import i64
from qconform.reference.numerics.rational import exact_total, rational
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.operands import Operand
from qconform.reference.tensors.sampling import Axis, Taps


@Step
def placement(axis: Axis) -> Taps:
    over, under = axis.stride.as_integer_ratio()
    return Taps.at(2 * over * np.arange(axis.size) + (over - under) * axis.centred, 2 * under, axis.length)


@Step
def blending(x: Operand, rows: Taps, columns: Taps, grid: Grid, rules: Rules) -> Array:
    unit = rows.unit * columns.unit
    sums = columns.blend(rows.blend(i64(x.steps).astype(np.int64 if unit < 2**46 else object), 2), 3)
    steps = exact_total((sums, rational(x.scale) / rational(grid.scale) / unit))
    return clamped(nearest(steps, rules) + grid.zero_point, grid, rules)
