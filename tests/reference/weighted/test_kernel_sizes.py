"""Large layers take faster ways to their sums and their codes. Each must give what the plain way gives."""

import numpy as np
import pytest

from faults.plain import implementation
from qconform.reference.core.registry import OPS
from qconform.reference.tensors.kernels import row_pairs

GRIDS = {
    "x_scale": 0.25,
    "x_zero_point": 101,
    "w_scale": 0.011,
    "y_scale": 0.352,
    "y_zero_point": 119,
    "dtype": "uint8",
}


def codes(shape, low, high, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape, endpoint=True)


def check(op, **given):
    arguments = OPS[op].bind(**given)
    y = OPS[op].expect(arguments)["y"].value
    np.testing.assert_array_equal(y, implementation(op)(**arguments)["y"])
    return y


@pytest.mark.parametrize(
    ("x", "w", "window"),
    [
        ((2, 33, 21, 23), (35, 33, 3, 3), {"padding": [1, 2, 0, 1]}),
        ((1, 32, 45, 130), (32, 32, 3, 5), {}),
        ((1, 32, 1, 400), (32, 32, 3, 1), {"padding": [1, 0]}),
        ((3, 37, 30, 31), (74, 1, 3, 3), {"groups": 37, "padding": 1}),
        ((1, 24, 61, 47), (24, 1, 5, 3), {"groups": 24, "stride": [2, 3], "dilation": [1, 2]}),
        ((2, 48, 33, 35), (18, 16, 2, 3), {"groups": 3, "dilation": [3, 2]}),
    ],
)
def test_the_sums_of_large_convolutions(x, w, window):
    check("integer_conv2d", x=codes(x, 0, 255), w=codes(w, -128, 127), dtype="uint8", x_zero_point=7, **window)


@pytest.mark.parametrize("channels", [40, 57, 58, 90, 115, 116, 300])
def test_sums_stay_exact_on_both_sides_of_what_float32_holds(channels):
    x, w = codes((1, channels, 20, 20), 254, 255), codes((32, channels, 3, 3), 62, 63)
    assert row_pairs.pays(x, w, row_pairs.Geometry())
    check("integer_conv2d", x=x, w=w, dtype="uint8")
    check("integer_matmul", a=codes((3, 18 * channels), 254, 255), b=w.reshape(16, -1).T, dtype="uint8")


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"bias": codes(601, -9000, 9000), "w_scale": 0.011 * codes(601, 1, 3), "w_zero_point": codes(601, -3, 3)},
        {"bias": codes(601, -(2**31), 2**31 - 1), "y_scale": 1e5},
        {"float_bias": 0.176 * codes(601, -99, 99), "relu": True, "qmax": 200},
        {"y_scale": 1e-38, "x_scale": 1e10},
        {"y_scale": 1e38},
        {"dtype": "int16", "y_scale": 0.0055, "bias": codes(601, -(2**15), 2**15)},
    ],
    ids=lambda changes: "-".join(changes),
)
def test_the_codes_of_a_large_layer_that_is_rich_in_ties(changes):
    check("qlinear", x=codes((57, 170), 92, 110), w=codes((601, 170), -7, 7), **GRIDS | changes)


def test_a_bias_that_cancels_the_sums_of_a_large_layer():
    w = np.full((300, 2000), 127)
    x = np.concatenate([np.full((120, 1999), 255), codes((120, 1), 0, 255)], axis=1)
    y = check("qlinear", x=x, w=w, bias=np.full(300, -154 * 127 * 1999), **GRIDS)
    assert len(np.unique(y)) > 50


def test_each_channel_of_a_large_batch_has_its_own_scale():
    given = GRIDS | {"w_scale": 0.011 * codes(5, 1, 9), "bias": codes(5, -900, 900)}
    check("qconv2d", x=codes((3, 2, 70, 71), 0, 255), w=codes((5, 2, 1, 2), -9, 9), **given)
