from dataclasses import replace

import numpy as np
import pytest

from qconform.reference.core.compare import Tolerance, misses
from qconform.reference.core.expected import Expected, Interval

WIDE = Tolerance(atol=10, reason="a test")


def wrong(expected, actual, tolerance=None):
    return misses(expected, np.asarray(actual), tolerance or Tolerance(), expected.unjudged).tolist()


def test_a_float_passes_within_its_bound_only():
    assert wrong(Expected.within(np.float32([1, 1]), 0.25), [1.25, 1.5]) == [False, True]


def test_no_tolerance_hides_a_step():
    assert wrong(Expected.exact(np.float32([1, 1]), scale=0.5), [1.1, 1.5], WIDE) == [False, True]
    assert wrong(Expected.exact(np.int8([1])), [2], WIDE) == [True]


@pytest.mark.parametrize("bound", [0.0, np.inf, np.nan])
def test_nan_and_infinity_match_only_themselves(bound):
    expected = Expected.within(np.float32([np.nan, np.nan, np.inf, np.inf, 1]), bound)
    assert wrong(expected, [np.nan, 1, np.inf, -np.inf, np.nan]) == [False, True, False, True, True]


def test_a_near_tie_may_fall_to_its_own_neighbour_only():
    assert wrong(Expected.exact(np.int8([2, 2, 2])).or_else(np.int8([3, 3, 2])), [3, 1, 3]) == [False, True, True]


@pytest.mark.parametrize("tolerance", [None, WIDE])
def test_a_value_between_the_two_codes_of_a_near_tie_is_wrong(tolerance):
    codes = Interval.through(np.rint, np.full(4, 2.4999), 0.001)
    expected = Expected.near_tie(codes, 1e-6, "noise", scale=1.0)
    assert wrong(expected, [2, 3, 2.5, 1], tolerance) == [False, False, True, True]


def test_stacked_rows_are_each_judged_as_they_were_alone():
    value = np.float32([1, 1])
    rows = [
        Expected.exact(value),
        Expected.within(value, 0.25),
        Expected.exact(value).or_else(value + 1),
        Expected.exact(value, unjudged=value > 0),
    ]
    actual = [1.25, 2]
    assert wrong(Expected.stacked(rows), [actual] * 4) == [wrong(row, actual) for row in rows]
    assert len({tuple(wrong(row, actual)) for row in rows}) == 4


def test_no_way_to_build_an_interval_reaches_half_a_step():
    wide = Expected.within(np.float32([1, 1]), 9.0)
    for expected in (Expected.within(wide.value, 9.0, scale=0.5), replace(wide, scale=0.5)):
        assert wrong(expected, [1.2, 1.25]) == [False, True]


def test_a_tolerance_holds_where_no_bound_can_be_derived():
    assert wrong(Expected.within(np.float32([1, 1]), np.inf), [2, 20], WIDE) == [False, True]
