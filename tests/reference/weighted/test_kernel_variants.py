"""The weighted kernels with other types and factors, and the conventions of float products and calibrators."""

import numpy as np
import pytest

from qconform import reference
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import Rules

UNIT = {"x_scale": 1, "x_zero_point": 0, "w_scale": 1, "y_scale": 1, "y_zero_point": 0}


def under(op, *conventions, **arguments):
    return OPS[op].expect(OPS[op].bind(**arguments), Rules.named(*conventions))


@pytest.mark.parametrize(
    ("field", "changes"),
    [
        ("w", {"w": [[8]], "w_dtype": "int4"}),
        ("w_zero_point", {"w_zero_point": -9, "w_dtype": "int4"}),
        ("bias", {"bias": [2**31]}),
        ("bias", {"bias": [2**53], "dtype": "int16"}),
        ("alpha", {"alpha": np.inf}),
    ],
)
def test_what_the_types_cannot_hold_is_refused(field, changes):
    with pytest.raises(reference.InvalidArgument, match=f"^{field}"):
        reference.qgemm(**UNIT | {"x": [[1]], "w": [[1]], "dtype": "int8"} | changes)


def test_a_factor_too_small_for_float64_still_breaks_a_tie():
    given = UNIT | {"x": [[1]], "w": [[1], [1]], "alpha": 0.5, "beta": 1e-30, "bias": [1, -1], "dtype": "int8"}
    assert reference.qgemm(**given).tolist() == [[1, 0]]


def test_the_sums_of_matmulinteger_pass_16_bits():
    sums = reference.integer_matmul(a=[[0, 255]], b=[[0], [255]], dtype="uint8", a_zero_point=255, b_zero_point=254)
    assert sums.tolist() == [[255 * 254]]


def test_a_float_product_leaves_a_choice_only_beside_a_tie():
    random = np.random.default_rng(0)
    given = {"a": random.integers(-9, 10, (40, 6)), "b": random.integers(-7, 8, (6, 40)), "dtype": "int8"}
    given |= {"a_scale": 0.25, "b_scale": 0.011, "y_scale": 0.011, "a_zero_point": 0, "b_zero_point": 0}
    y = under("qbatch_matmul", "dequantized-product-in-float32", y_zero_point=0, **given)["y"]
    ties, open_ = given["a"] @ given["b"] % 4 == 2, y.value != y.centres[-1]
    assert not open_[~ties].any()
    assert 0 < open_.sum() < 0.7 * ties.sum()


def test_pairs_restart_at_an_odd_half():
    x, w = np.zeros((1, 258), int), np.zeros((1, 258), int)
    x[0, 128:130], w[0, 128:130] = 255, 127
    given = UNIT | {"x": x, "w": w, "y_scale": 512, "dtype": "uint8"}
    assert under("qlinear", "product-pairs-saturate", **given)["y"].value == 64
    assert under("qlinear", "product-pairs-saturate", "pairs-restart-at-half", **given)["y"].value == 127


def test_a_plain_mean_ignores_the_momentum():
    out = under("observe_ema", "average-is-plain-mean", x=[[0, 9], [0, 3], [0, 0]], momentum=0.99, dtype="uint8")
    assert out["max"].value.tolist() == [9, 6, 4]


def test_a_second_operand_without_axes_is_named():
    grids = {f"{name}_{part}": value for name in "aby" for part, value in (("scale", 1.0), ("zero_point", 0))}
    with pytest.raises(reference.InvalidArgument, match="b: has shape"):
        reference.qbatch_matmul(a=[[1]], b=1, dtype="int8", **grids)
