"""Generators for an input that sets its own grid."""

import numpy as np

from qconform.reference.core.arguments import require
from qconform.reference.core.arrays import Array, f32
from qconform.spec.generators import Source, generator
from qconform.spec.generators.quantize import nudge


@generator
def own_ties(source: Source, shape: list[int], step: float, below_zero: float, count: int | None = None) -> Array:
    """Rows that span a grid of this `step`, from `below_zero` steps under zero, and otherwise lie on or beside its
    ties. With `count`, only so many elements of a row do, and the rest are whole steps."""
    highest = 127 if source.arguments.get("reduce_range") else 255
    require(shape and shape[-1] >= 3, "shape", "leaves no room for both ends and a tie; give rows of 3 or more")
    require(0 <= below_zero <= highest, "below_zero", f"is outside the grid; give 0 to {highest}")
    whole = source.integers(shape, 1, highest - 2) - np.floor(below_zero)
    on_tie = np.argsort(source.unit(shape), axis=-1, kind="stable") < (shape[-1] if count is None else count)
    values = np.where(on_tie, nudge(f32((whole + 0.5) * step), source.integers(shape, -1, 1)), whole * step)
    values[..., 0], values[..., 1] = -below_zero * step, (highest - below_zero) * step
    return values


@generator
def own_halves(source: Source, shape: list[int], step: float) -> Array:
    """Rows that span an 8-bit grid of this `step`, and otherwise lie one ulp short of half a step from zero."""
    require(shape and shape[-1] >= 3, "shape", "leaves no room for both ends and a tie; give rows of 3 or more")
    values = np.nextafter(f32(step / 2), f32(0)) * (2 * source.integers(shape, 0, 1) - 1)
    values[..., 0], values[..., 1] = -100 * step, 155 * step
    return np.asarray(values)
