"""Exact rounding of a sum of integers that have a rational factor each."""

import math
from fractions import Fraction

import numpy as np

from qconform.reference.core.arrays import Array, f64

#: Far more than the relative error that float64 leaves in a term.
_DOUBT = 2.0**-48
#: Above this, every code has saturated.
_LARGEST = 2.0**26


def rational(value: Array | float) -> Fraction:
    return Fraction(float(value))


def exact_total(*terms: tuple[Array, Fraction]) -> Array:
    """The sum of `integers * factor` over the terms, as floats on the same side of every tie as the rational number is.

    >>> exact_total((np.array([3, 3]), Fraction(1, 6)), (np.array([0, 1]), Fraction(1, 10**30))).tolist()
    [0.5, 0.75]
    """
    parts = [f64(integers) * float(factor) for integers, factor in terms]
    total = np.array(sum(parts), np.float64)
    below = np.floor(total)
    near = (np.abs(total - below - 0.5) <= _DOUBT * sum(map(np.abs, parts))) & (np.abs(total) < _LARGEST)
    if near.any():

        def unbounded(integers: Array) -> Array:
            return np.broadcast_to(integers, total.shape)[near].astype(object)

        unit = math.lcm(2, *(factor.denominator for _, factor in terms))
        exact: Array = np.sum([unbounded(integers) * int(factor * unit) for integers, factor in terms], axis=0)
        total[near] = f64(exact // unit) + 0.5 + 0.25 * f64(np.sign(exact % unit - unit // 2))
    return total
