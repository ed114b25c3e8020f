"""Integer arithmetic with which kernels multiply by a real number. Values are int64 arrays."""

import numpy as np

from qconform.reference.core.arrays import Array, f64


def i64(values: Array | int) -> Array:
    return np.asarray(values, dtype=np.int64)


def wrap_int32(values: Array) -> Array:
    """What is left of an integer in a 32-bit register.

    >>> int(wrap_int32(i64(2**31)))
    -2147483648
    """
    return i64(i64(values).astype(np.int32))


def as_int32(whole: Array) -> Array:
    """Whole floats, saturated. NaN becomes 0."""
    return np.asarray(np.clip(np.nan_to_num(f64(whole)), -(2.0**31), 2.0**31 - 1), np.int32)


def split_multiplier(multiplier: Array, bits: int = 31) -> tuple[Array, Array]:
    """A `mantissa` below 2^bits and an `exponent`, with multiplier = mantissa * 2^(exponent - bits) most nearly.

    >>> [int(part) for part in split_multiplier(f64(0.375), bits=8)]
    [192, -1]
    """
    fraction, exponent = np.frexp(f64(multiplier))
    mantissa = i64(np.floor(fraction * 2.0**bits + 0.5))
    carry = mantissa >> bits
    return i64(mantissa >> carry), i64(exponent + carry)


def short_multiplier(multiplier: Array) -> tuple[Array, Array]:
    """As `split_multiplier`, with the 31-bit mantissa rounded again, to 15 bits."""
    mantissa, exponent = split_multiplier(multiplier)
    return np.minimum((mantissa + 2**15) >> 16, 2**15 - 1), exponent


def high_product(values: Array, mantissa: Array) -> Array:
    """`values * mantissa / 2^31` with ties toward plus infinity: the rounding doubling high multiply of int32s."""
    return i64((values * mantissa + (1 << 30)) >> 31)


def shifted(values: Array, shift: Array | int) -> Array:
    """`values / 2^shift` in float64, ready for any tie rule: no rounding on the way makes or breaks a tie.

    >>> shifted(i64([2**60, 2**60 + 1]), 61).tolist()
    [0.5, 0.75]
    """
    dropped = np.clip(i64(shift) - 2, 0, 62)
    kept = values >> dropped
    rounded_to_odd = kept | ((kept << dropped) != values)
    return f64(rounded_to_odd * np.ldexp(1.0, (dropped - shift).astype(np.int32)))
