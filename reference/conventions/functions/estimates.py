"""The codes of a real function. Each way to compute them yields an interval, as libraries differ in the last bits."""

from collections.abc import Callable

import numpy as np

from qconform.reference.conventions.codes.rounding import nearest
from qconform.reference.conventions.kernels.floating import clamped
from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Expected, Interval
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.floats import gamma
from qconform.reference.numerics.real import Formula, settled_steps
from qconform.reference.tensors.grid import Grid

#: The relative error of a float32 exp, log, tanh or erf: four ulps, which the vector math libraries keep to.
LIBRARY_ERROR = gamma(8)


def certain(codes: Array) -> Interval:
    return Interval(codes, codes, codes)


def each_side(codes: Callable[[int], Array]) -> Interval:
    """The codes without an error, and with the largest one down (-1) and up (1)."""
    return Interval(codes(0), codes(-1), codes(1))


def with_zero_point(steps: Array, grid: Grid, rules: Rules) -> Interval:
    """The codes of whole steps."""
    return certain(clamped(steps + grid.zero_point, grid, rules))


def rounded_once(formula: Formula, values: Array, grid: Grid, rules: Rules) -> Interval:
    """The ground truth: the codes of the real numbers that the formula stands for."""
    return with_zero_point(nearest(settled_steps(formula, [values], grid.scale), rules), grid, rules)


def predicted(codes: Interval, dtype: str) -> Expected:
    """One code, or either of two, or any within a bound where the interval holds more."""
    centre = codes.centre.astype(dtype)
    if codes.low is codes.high:
        return Expected.exact(centre)
    wide = codes.high - codes.low > 1
    neighbour = np.where(wide, centre, codes.far_end).astype(dtype)
    return Expected.within(centre, np.where(wide, codes.radius, 0)).or_else(neighbour)
