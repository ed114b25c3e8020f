"""Requantization against rational and unbounded-integer arithmetic, one element at a time."""

import math
from fractions import Fraction

import numpy as np
import pytest

from qconform.reference.conventions.kernels.requantization import Scaled, requantized
from qconform.reference.core.arrays import f32
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.grid import Grid

WIDE = 2**23


def rational(value):
    return Fraction(float(value))


def near_ties(seed):
    """Scales, and the sums that land closest to ties with them."""
    random = np.random.default_rng(seed)
    a, b = f32(random.choice([0.1, 0.3, 0.25, 0.007, 3.0, random.random()], 2))
    y = f32(a * b * random.choice([2, 6, 10, 1000, 2**22, 1e7]))
    ties = (np.arange(-60, 60) + 0.5) * float(y) / float(a) / float(b)
    return np.concatenate([np.floor(ties), np.ceil(ties)]).astype(np.int64), a, b, y


def codes(sums, a, b, y, *names, offset=None):
    return requantized(Scaled(sums, a, b, offset), Grid(y, f32(0), -WIDE, WIDE), Rules.named(*names)).tolist()


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("offset", [None, 1e-30, -1e-30, 0.37])
def test_the_standard_is_the_rational_result(seed, offset):
    sums, a, b, y = near_ties(seed)
    exact = [(int(s) * rational(a) * rational(b) + rational(offset or 0)) / rational(y) for s in sums]
    assert codes(sums, a, b, y, offset=offset and np.float64(offset)) == [round(value) for value in exact]


def test_a_value_that_float64_puts_on_a_tie_is_not_one():
    a, b, y, total = f32(1 + 2**-23), f32(1 - 2**-23), f32(1), 2**10 + 1
    offset = np.float64(1.5 - total * float(a) * float(b))
    assert total * float(a) * float(b) + offset == 1.5
    assert codes(np.array([total]), a, b, y, offset=offset) == [1]


def test_an_offset_may_cancel_the_product():
    a, b, y, total = f32(0.1), f32(0.3), f32(2**-36), 2**31 - 1
    offset = -np.float64(total * float(a) * float(b))
    exact = (total * rational(a) * rational(b) + rational(offset)) / rational(y)
    assert codes(np.array([total]), a, b, y, offset=offset) == [round(exact)] != [0]


@pytest.mark.parametrize("seed", range(20))
def test_fixed_point_forms_match_integer_arithmetic(seed):
    sums, a, b, y = near_ties(seed)
    fraction, exponent = math.frexp(float(a) * float(b) / float(y))
    mantissa, shift = math.floor(fraction * 2**31 + 0.5), -exponent
    if mantissa == 2**31:
        mantissa, shift = 2**30, shift - 1
    once = [(int(s) * mantissa + (1 << 30 + shift)) >> 31 + shift for s in sums]
    highs = [(int(s) * mantissa + 2**30) >> 31 for s in sums]
    twice = [int(math.copysign((abs(high) + (1 << shift >> 1)) >> shift, high)) for high in highs]
    assert codes(sums, a, b, y, "fixed-point-rounded-once", "ties-toward-positive") == once
    assert codes(sums, a, b, y, "fixed-point-rounded-twice", "ties-away-from-zero") == twice


@pytest.mark.parametrize("seed", range(10))
def test_many_float32_sums_give_the_same_codes_as_a_few(seed):
    sums, a, b, y = near_ties(seed)
    sums = sums.astype(np.float32)
    assert codes(np.tile(sums, 50), a, b, y) == codes(sums, a, b, y) * 50
