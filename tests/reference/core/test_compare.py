import numpy as np
import pytest

from qconform.reference.core.compare import Tolerance, misses
from qconform.reference.core.expected import Expected, Interval

WIDE = Tolerance(atol=10, reason="a test")


def wrong(expected, actual, tolerance=None):
    return misses(expected, np.asarray(actual), tolerance or Tolerance(), expected.unjudged).tolist()


def test_a_float_passes_within_its_bound_only():
    assert wrong(Expected(np.float32([1, 1]), bound=0.25), [1.25, 1.5]) == [False, True]


def test_no_tolerance_hides_a_step():
    assert wrong(Expected(np.float32([1, 1]), scale=0.5), [1.1, 1.5], WIDE) == [False, True]
    assert wrong(Expected(np.int8([1])), [2], WIDE) == [True]


@pytest.mark.parametrize("bound", [0.0, np.inf, np.nan])
def test_nan_and_infinity_match_only_themselves(bound):
    expected = Expected(np.float32([np.nan, np.nan, np.inf, np.inf, 1]), bound=bound)
    assert wrong(expected, [np.nan, 1, np.inf, -np.inf, np.nan]) == [False, True, False, True, True]


def test_a_near_tie_may_fall_to_its_own_neighbour_only():
    assert wrong(Expected(np.int8([2, 2, 2]), other=np.int8([3, 3, 2])), [3, 1, 3]) == [False, True, True]


@pytest.mark.parametrize("tolerance", [None, WIDE])
def test_a_value_between_the_two_codes_of_a_near_tie_is_wrong(tolerance):
    codes = Interval.through(np.rint, np.full(4, 2.4999), 0.001)
    expected = Expected(codes.centre, 1e-6, scale=1.0, other=codes.far_end)
    assert wrong(expected, [2, 3, 2.5, 1], tolerance) == [False, False, True, True]


def test_stacked_rows_are_each_judged_as_they_were_alone():
    value = np.float32([1, 1])
    rows = [
        Expected(value),
        Expected(value, 0.25),
        Expected(value, other=value + 1),
        Expected(value, unjudged=value > 0),
    ]
    actual = [1.25, 2]
    assert wrong(Expected.stacked(rows), [actual] * 4) == [wrong(row, actual) for row in rows]
    assert len({tuple(wrong(row, actual)) for row in rows}) == 4
