"""Float32 arithmetic that NumPy lacks, and the constants of error analysis."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qconform.reference.core.arrays import Array, f32, f64


class Precision(NamedTuple):
    """What error analysis needs to know of a float type."""

    #: The largest relative error of one rounding.
    unit_roundoff: float
    smallest_normal: float


SINGLE = Precision(2.0**-24, 2.0**-126)
UNIT_ROUNDOFF, SMALLEST_NORMAL = SINGLE
SMALLEST_SUBNORMAL = 2.0**-149


def gamma(roundings: int) -> float:
    """The largest relative error that so many float32 roundings in a row can leave: n u / (1 - n u)."""
    return roundings * UNIT_ROUNDOFF / (1 - roundings * UNIT_ROUNDOFF)


def fma(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Array:
    """Float32 `a * b + c` with one rounding.

    The product is exact in float64. The sum is rounded to odd there, which makes the second rounding
    harmless.

    >>> float(fma(1 + 2**-23, 1 - 2**-23, -1)) == -(2**-46)
    True
    """
    product, addend = f64(f32(a)) * f64(f32(b)), f64(f32(c))
    total = f64(product + addend)
    absorbed = total - product
    lost = (product - (total - absorbed)) + (addend - absorbed)
    inexact_and_even = np.isfinite(total) & (lost != 0) & (total.view(np.int64) & 1 == 0)
    return f32(np.where(inexact_and_even, np.nextafter(total, np.copysign(np.inf, lost)), total))
