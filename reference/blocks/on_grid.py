"""What is due of real values that lie on a grid."""

import numpy as np

from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.expected import Expected
from qconform.reference.numerics.floats import SMALLEST_SUBNORMAL, gamma
from qconform.reference.tensors.grid import Grid

GRID_BASIS = "6 float32 roundings: 4 for a scale given as a range, and the product on either side"


def grid_noise(values: Array) -> Array:
    """A scale that travels as a range is rounded at the range's ends, in their difference, in 1 / steps and in
    the product with it. Multiplying by the code rounds once more in the target, and once here."""
    return f64(gamma(6) * np.abs(f64(values)) + SMALLEST_SUBNORMAL)


def on_grid(values: Array, grid: Grid, unjudged: Array | None = None) -> Expected:
    """Expect the real values of codes. The bound is a few ulps, so a wrong code can never pass."""
    return Expected.within(values, grid_noise(values), GRID_BASIS, scale=grid.scale, unjudged=unjudged)
