"""Float32 arithmetic that NumPy lacks, and the constants of error analysis."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.numerics.exact import two_sum


class Precision(NamedTuple):
    """What error analysis needs to know of a float type."""

    #: The largest relative error of one rounding.
    unit_roundoff: float
    smallest_normal: float

    @property
    def smallest_subnormal(self) -> float:
        return 2 * self.unit_roundoff * self.smallest_normal


SINGLE = Precision(2.0**-24, 2.0**-126)
SMALLEST_NORMAL = SINGLE.smallest_normal
SMALLEST_SUBNORMAL = SINGLE.smallest_subnormal


def gamma(roundings: int, precision: Precision = SINGLE) -> float:
    """The largest relative error that so many roundings in a row can leave: n u / (1 - n u).

    From n u = 1 on there is no such bound, as for a sum of 256 terms in bfloat16. An infinite bound admits no error.
    """
    share = roundings * precision.unit_roundoff
    return share / (1 - share) if share < 1 else np.inf


def fma(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Array:
    """Float32 `a * b + c` with one rounding.

    The product is exact in float64. The sum is rounded to odd there, which makes the second rounding
    harmless.

    >>> float(fma(1 + 2**-23, 1 - 2**-23, -1)) == -(2**-46)
    True
    """
    total, lost = map(f64, two_sum(f64(f32(a)) * f64(f32(b)), f64(f32(c))))
    inexact_and_even = np.isfinite(total) & (lost != 0) & (total.view(np.int64) & 1 == 0)
    return f32(np.where(inexact_and_even, np.nextafter(total, np.copysign(np.inf, lost)), total))
