"""Error bounds in each working precision, against arithmetic that really rounds to it."""

import numpy as np
import pytest

from qconform.reference.numerics.bounded import Bounded, sum_of_products
from qconform.reference.numerics.floats import SINGLE, gamma
from qconform.reference.tensors.formats import REAL_FORMATS


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_a_half_precision_kernel_is_within_its_own_bound_and_beyond_that_of_float32(name):
    half = REAL_FORMATS[name]
    x, w, bias = half.nearest(np.random.default_rng(0).normal(size=(3, 8, 500)))
    total = np.zeros(500)
    for product in half.nearest(x * w):
        total = half.nearest(total + product)
    computed = half.nearest(half.nearest(total + bias[0]) * bias[1])

    def share_of_bound(precision):
        sums = sum_of_products(lambda x, w: (x * w).sum(0), Bounded.exact(x, precision), Bounded.exact(w), 8)
        due = (Bounded.exact(bias[0]) + sums) * Bounded.exact(bias[1])
        return (np.abs(computed - due.value) / due.error).max()

    assert 0.1 < share_of_bound(half.precision) <= 1 < share_of_bound(SINGLE)


def test_too_many_roundings_have_no_bound():
    precision = REAL_FORMATS["bfloat16"].precision
    assert [gamma(count, precision) for count in (128, 256, 300)] == [1, np.inf, np.inf]
    assert REAL_FORMATS["float32"].precision == SINGLE
