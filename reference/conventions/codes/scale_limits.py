"""Guards against a scale that is too small to divide by."""

import numpy as np

from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.rules import Step
from qconform.reference.numerics.floats import SMALLEST_NORMAL


@Step
def scale_floor(scale: Array) -> tuple[Array, Array]:
    """The scale to use, and the one that the zero point is worked out from."""
    return scale, scale


def _register_floor(label: str, floor: float) -> None:
    @scale_floor.convention(
        f"scale-at-least-{label}",
        description=f"The scale is never below {floor:.3g}, however small the range.",
    )
    def _floor(scale: Array) -> tuple[Array, Array]:
        raised = np.asarray(np.maximum(scale, floor), scale.dtype)
        return raised, raised


_register_floor("epsilon", 2.0**-23)
_register_floor("1e-5", 1e-5)
_register_floor("1-in-4096", 2.0**-12)


@scale_floor.convention("small-range-stretched")
def _stretched(scale: Array) -> tuple[Array, Array]:
    """A small range is stretched until its scale is 6.1e-5, a normal float16. A scale with no finite
    reciprocal becomes 0.1."""
    usable = np.where(np.isinf(f32(1) / f32(scale)), 0.1, scale)
    return np.asarray(np.maximum(usable, 6.1e-5), scale.dtype), usable


@scale_floor.convention("subnormal-scale-becomes-one")
def _one(scale: Array) -> tuple[Array, Array]:
    """A scale below 1.18e-38, the smallest normal float32, is replaced by 1."""
    usable = np.asarray(np.where(scale < SMALLEST_NORMAL, 1, scale), scale.dtype)
    return usable, usable


@Step
def threshold_guard(threshold: Array) -> Array:
    return threshold


@threshold_guard.convention("tiny-threshold-padded")
def _padded(threshold: Array) -> Array:
    """1e-6 is added to a threshold of 1e-30 or less before dividing by it, so every code becomes 0."""
    return f32(np.where(threshold <= f32(1e-30), threshold + f32(1e-6), threshold))
