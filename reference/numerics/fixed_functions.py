"""Real functions as gemmlowp and TFLite compute them in fixed point.

A number with `integer_bits` i in a register of `bits` n is stored as itself times 2^(n - 1 - i), in an int64 array.
Results have no integer bits unless the function says so.
"""

import math

import numpy as np

from qconform.reference.core.arrays import Array, f64
from qconform.reference.numerics.fixed_point import i64, split_multiplier


def rounding_shift(values: Array, right: Array | int) -> Array:
    """`values / 2^right` with ties away from zero.

    >>> rounding_shift(i64([5, -5, 4]), 1).tolist()
    [3, -3, 2]
    """
    return i64(np.sign(values) * ((np.abs(values) + ((1 << i64(right)) >> 1)) >> right))


def saturated(values: Array, bits: int = 32) -> Array:
    return i64(np.clip(values, -(1 << (bits - 1)), (1 << (bits - 1)) - 1))


def product(a: Array | int, b: Array | int, bits: int = 32) -> Array:
    """The product, which has the integer bits of both factors. Ties go toward plus infinity."""
    return saturated(i64(i64(a) * b + (1 << (bits - 2))) >> (bits - 1), bits)


def times_real(values: Array, factor: Array) -> Array:
    """The product of integers and a real number, which is rounded to 31 bits. The product is rounded twice."""
    mantissa, exponent = split_multiplier(factor)
    return rounding_shift(product(saturated(values << np.clip(exponent, 0, 31)), mantissa), np.clip(-exponent, 0, 62))


def bit_length(values: Array) -> Array:
    return i64(np.frexp(f64(values))[1])


def _constant(value: float, integer_bits: int = 0, bits: int = 32) -> int:
    """The nearest number of the format. Without integer bits, 1 is the largest."""
    return min(round(math.ldexp(value, bits - 1 - integer_bits)), (1 << (bits - 1)) - 1)


def _exp_near_zero(x: Array, bits: int) -> Array:
    """For -1/4 <= x < 0: the Taylor polynomial of degree 4 around -1/8."""
    offset, centre = x + _constant(1 / 8, 0, bits), _constant(math.exp(-1 / 8), 0, bits)
    square = product(offset, offset, bits)
    third_and_fourth = product(square, offset, bits) + rounding_shift(product(square, square, bits), 2)
    curve = rounding_shift(product(third_and_fourth, _constant(1 / 3, 0, bits), bits) + square, 1)
    return saturated(centre + product(centre, offset + curve, bits), bits)


def exp(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """exp(x) for x <= 0: a polynomial for the last quarter, times a constant for each higher bit of x.

    >>> round(int(exp(i64(-(2**26)), 5)) / 2**31, 5)
    0.36788
    """
    fraction_bits = bits - 1 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    last = x % quarter - quarter
    result = _exp_near_zero(last << integer_bits, bits)
    for power in range(-2, min(integer_bits, 5)):
        factor = _constant(math.exp(-(2.0**power)), 0, bits)
        result = np.where((last - x) >> (fraction_bits + power) & 1, product(result, factor, bits), result)
    return np.select([x == 0, x < -(32 << fraction_bits)], [_constant(1, 0, bits), 0], result)


def _two_over_one_plus(x: Array, bits: int) -> Array:
    """2 / (1 + x) for 0 <= x <= 1, with 2 integer bits: three rounds of Newton's division."""
    half = rounding_shift(x + _constant(1, 0, bits), 1)
    estimate = _constant(48 / 17, 2, bits) + product(half, _constant(-32 / 17, 2, bits), bits)
    for _ in range(3):
        error = _constant(1, 2, bits) - product(half, estimate, bits)
        estimate = estimate + saturated(product(estimate, error, bits) << 2, bits)
    return estimate


def one_over_one_plus(x: Array, bits: int = 32) -> Array:
    """1 / (1 + x) for 0 <= x <= 1."""
    return saturated(_two_over_one_plus(x, bits) << 1, bits)


def logistic(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """1 / (1 + exp(-x)).

    >>> logistic(i64([-4096, 0, 4096]), 3, bits=16).tolist()
    [8815, 16384, 23952]
    """
    upper = one_over_one_plus(exp(-np.abs(x), integer_bits, bits), bits)
    return np.select([x > 0, x < 0], [upper, _constant(1, 0, bits) - upper], _constant(0.5, 0, bits))


def tanh(x: Array, integer_bits: int, bits: int = 32) -> Array:
    doubled = _two_over_one_plus(exp(-np.abs(x), integer_bits + 1, bits), bits)
    return i64(np.sign(x) * saturated((doubled - _constant(1, 2, bits)) << 2, bits))


def log(x: Array, integer_bits: int, result_bits: int) -> Array:
    """log(x) for x >= 1, with `result_bits` integer bits: a power of 2, and a rational function of the rest.

    >>> round(int(log(i64(10 << 19), 12, 5)) / 2**26, 5)
    2.30259
    """
    root, fourth_root = _constant(0.5**0.5), 2**0.25
    wide = result_bits + 1
    # x is r * 2^power, with r within a factor of 2^(1/4) of `centre`. Of two tries at that, the smaller r is right.
    room, more_room = 31 - bit_length(x), 31 - bit_length(product(x, root))
    r = np.minimum(saturated(product(x << room, root) << 1), saturated(x << more_room))
    power = np.maximum(4 * (integer_bits - room) - 3, 4 * (integer_bits - more_room) - 1) << (29 - wide)
    centre = _constant(1 / fourth_root)
    mean, gap = rounding_shift(r + centre, 1), 2 * (r - centre)
    square = product(gap, gap)
    above = product(gap, r) + product(product(gap, square), _constant(11 / 240 * fourth_root))
    inner = _constant(2 / fourth_root - fourth_root) + gap + product(_constant(fourth_root / 20), square)
    below = product(mean, inner) + product(_constant(fourth_root / 4), gap)
    rest = product(rounding_shift(above, wide), one_over_one_plus(below))
    return saturated((product(power, _constant(math.log(2))) + rest) << 1)


def inverse_root(x: Array) -> tuple[Array, Array]:
    """For a whole x >= 1, a mantissa and an exponent with 1 / sqrt(x) = mantissa * 2^(exponent - 31).

    It takes five rounds of Newton's method, with 3 integer bits.

    >>> mantissa, exponent = inverse_root(i64(100))
    >>> round(float(mantissa * 2.0 ** (exponent - 31)), 6)
    0.1
    """
    pairs = (29 - bit_length(x)) // 2  # of bits, by which x is brought between 2^27 and 2^29
    normal = np.where(pairs < 0, x >> np.maximum(-2 * pairs, 0), x << np.maximum(2 * pairs, 0))
    half, estimate = rounding_shift(normal >> 1, 1), np.full_like(x, _constant(1, 3))
    for _ in range(5):
        cube = saturated(product(product(estimate, estimate), estimate) << 6)
        estimate = saturated((product(_constant(1.5, 3), estimate) - product(half, cube)) << 3)
    mantissa = product(estimate, _constant(0.5**0.5)) << np.maximum(pairs - 11, 0)
    return np.where(x > 1, mantissa, _constant(1)), np.where(x > 1, np.minimum(pairs - 11, 0), 0)
