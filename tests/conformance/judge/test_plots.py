"""The histogram of errors keeps "no error" apart from small errors."""

import numpy as np
import pytest

from qconform.judge.plots import _histogram
from qconform.reference.core.expected import Expected

SMALL = np.geomspace(1e-7, 0.4, 30)


@pytest.mark.parametrize(
    ("expected", "errors"),
    [
        (Expected.exact(np.zeros(100, np.int32)), np.r_[np.arange(1, 30), 250]),
        (Expected.exact(np.zeros(100, np.float32)), np.r_[SMALL[:-1], -1000]),
        (Expected.exact(np.zeros(100, np.float32), scale=1.0), SMALL),
        (Expected.exact(np.zeros(100, np.float32), scale=1.0), np.r_[-SMALL[:-1], 3]),
    ],
    ids=["codes", "floats", "floats on a grid", "floats on a grid, and a wrong code"],
)
def test_the_bar_at_zero_counts_only_what_has_no_error(expected, errors):
    plot = _histogram("y", expected, np.r_[errors, np.zeros(70)].astype(expected.value.dtype))
    assert [count for size, count in zip(plot.x, plot.series["count"], strict=True) if size == 0] == [70]
    assert sum(plot.series["count"]) == 100
