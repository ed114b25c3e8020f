"""The error of a matrix product whose order of summation is unknown."""

import numpy as np

from qconform.reference.core.arrays import Array, f64
from qconform.reference.numerics.floats import SINGLE, Precision


def unit_of_rows(values: Array) -> Array:
    """The largest power of two that divides every value of a row. It is infinite for a row of zeros.

    >>> unit_of_rows(np.array([[6, 0.75, 0], [4, -8, 12], [0, 0, 0]])).tolist()
    [0.25, 4.0, inf]
    """
    fraction, exponent = np.frexp(f64(values))
    digits = np.ldexp(fraction, 53).astype(np.int64)
    return np.asarray(np.where(digits == 0, np.inf, np.ldexp(f64(digits & -digits), exponent - 53)).min(-1))


def summation_error(magnitude: Array, unit: Array, roundings: Array, precision: Precision = SINGLE) -> Array:
    """The bound of a sum whose terms are multiples of `unit`, and have absolute values that add up to `magnitude`.

    If `precision` holds so many units, 2^24 for float32, no order rounds at all. Otherwise each term passes through at
    most so many `roundings`: Higham, Accuracy and Stability of Numerical Algorithms, section 3.1.

    >>> summation_error(np.array([2.0**23, 2.0**24]), np.array(1.0), np.array(3)).round().tolist()
    [0.0, 3.0]
    """
    share = roundings * precision.unit_roundoff
    is_exact = (magnitude * precision.unit_roundoff < unit) & (unit >= precision.smallest_normal)
    return np.where(
        is_exact,
        0.0,
        np.where(share < 1, share / (1 - share), np.inf) * magnitude + roundings * precision.smallest_subnormal,
    )
