"""The precision in which x is divided by the scale."""

from collections.abc import Callable

import numpy as np

from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Step
from qconform.reference.tensors.grid import BlockScale, Grid, along_axis

#: Another way to compute x / scale, for the ops in which one has been seen. None: it is done as for int8.
Divider = Callable[[Array, Grid], Array | None]


@Step
def quotient(x: Array, scale: Array, shift: Array) -> Array:
    return f32(x / scale + shift)


@quotient.convention("divided-in-float64")
def _in_float64(x: Array, scale: Array, shift: Array) -> Array:
    """x is divided by the scale in float64, so a quotient that float32 would round onto a tie stays beside it."""
    return np.asarray(f64(x) / f64(scale) + f64(shift))


@Step
def written_scale(scale: BlockScale, axis: int | None) -> Divider | None:
    """A division by the scale as the params have it. None: it is rounded to float32 first."""
    return None


@written_scale.convention("divided-by-float64-scale")
def _unrounded(scale: BlockScale, axis: int | None) -> Divider | None:
    """x is divided in float64 by a scale that was never rounded to float32, such as a Python 0.1, which moves values
    beside a tie."""
    return lambda x, grid: np.asarray(f64(x) / along_axis("scale", f64(scale), np.shape(x), axis))
