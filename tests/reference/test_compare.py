import numpy as np
import pytest

from qconform.reference.core.compare import Tolerance, misses
from qconform.reference.core.expected import Expected

WIDE = Tolerance(atol=10, reason="a test")


def wrong(expected, actual, tolerance=None):
    return misses(expected, np.asarray(actual), tolerance or Tolerance(), expected.unjudged).tolist()


def test_a_float_passes_within_its_bound_only():
    assert wrong(Expected(np.float32([1, 1]), bound=0.25), [1.25, 1.5]) == [False, True]


def test_no_tolerance_hides_a_step():
    assert wrong(Expected(np.float32([1, 1]), step=0.5), [1.1, 1.5], WIDE) == [False, True]
    assert wrong(Expected(np.int8([1])), [2], WIDE) == [True]


@pytest.mark.parametrize("bound", [0.0, np.inf, np.nan])
def test_nan_and_infinity_match_only_themselves(bound):
    expected = Expected(np.float32([np.nan, np.nan, np.inf, np.inf, 1]), bound=bound)
    assert wrong(expected, [np.nan, 1, np.inf, -np.inf, np.nan]) == [False, True, False, True, True]


def test_a_near_tie_may_fall_to_its_own_neighbour_only():
    assert wrong(Expected(np.int8([2, 2, 2]), other=np.int8([3, 3, 2])), [3, 1, 3]) == [False, True, True]
