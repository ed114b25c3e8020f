"""Arrays, and the casts that keep NumPy from choosing a precision."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def f32(values: ArrayLike) -> Array:
    """Round to float32. NumPy 1 and 2 promote scalars differently, so the reference always casts."""
    return np.asarray(values, dtype=np.float32)


def f64(values: ArrayLike) -> Array:
    return np.asarray(values, dtype=np.float64)
