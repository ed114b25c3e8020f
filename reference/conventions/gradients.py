"""Where the straight-through estimator lets the gradient pass."""

import numpy as np

from qconform.reference.floats import Array
from qconform.reference.grid import Grid
from qconform.reference.rules import Step


@Step
def gradient_mask(x: Array, unclipped: Array, grid: Grid) -> Array:
    return (unclipped >= grid.qmin) & (unclipped <= grid.qmax)


@gradient_mask.convention("gradient-mask-before-rounding")
def _unrounded(x: Array, unclipped: Array, grid: Grid) -> Array:
    """The gradient stops at the ends of the real range, half a step before the rounded code leaves it."""
    return (x >= grid.low) & (x <= grid.high)


@gradient_mask.convention(
    "gradient-not-masked",
    fault=True,
    advice="Clip x to the range first if clipped values should get no gradient.",
)
def _everywhere(x: Array, unclipped: Array, grid: Grid) -> Array:
    """The gradient passes everywhere, also where the output is clipped and no longer depends on x."""
    return np.ones(x.shape, bool)
