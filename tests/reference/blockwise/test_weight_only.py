import ml_dtypes
import numpy as np
import pytest

from qconform import reference
from qconform.reference.core.arguments import InvalidArgument
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import Rules
from qconform.spec.loader import built_in_cases

OP = OPS["weight_only_matmul"]
CASES = {case.name.partition("/")[2]: case for case in built_in_cases() if case.op is OP}


def under(conventions, **arguments):
    prepared = CASES["worked"].given({"block_size": 32, **arguments})
    return OP.expect(prepared.arguments, Rules.named(*conventions))["y"].value


@pytest.mark.parametrize(
    ("arguments", "y"),
    [
        ({}, 0.5 * (1 + 4) + 2 * (0 - 32)),
        ({"zero_point": [[9, 0.5]]}, 0.5 * (0 + 2) + 2 * (22.5 - 2)),
        ({"zero_point": 0, "offset": [[-1, 1]]}, 0.5 * (9 + 20) + 2 * 24 - 3 + 7),
        ({"block_index": [1, 0, 0, 1], "bias": [100]}, 0.5 * (4 + 0) + 2 * (1 - 32) + 100),
        ({"w_dtype": "int8"}, 0.5 * (9 + 20) + 2 * 24),
    ],
)
def test_worked_products(arguments, y):
    given = {"x": [[1, 2, 3, 4]], "w": [[9, 10, 8, 0]], "scale": [[0.5, 2]], "block_size": 2}
    assert reference.weight_only_matmul(**given, **arguments).tolist() == [[y]]


def test_the_result_is_rounded_once():
    """In bfloat16, 256 + 1 + 1 is 256 if it is added up in order."""
    y = reference.weight_only_matmul(x=[256, 1, 1], w=[[9, 9, 9]], scale=1, float_dtype="bfloat16")
    assert y.tolist() == [258]


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("exact-", "size-", "ragged-"))][::5])
def test_exact_cases_leave_no_room(name):
    prepared = CASES[name].prepare()
    assert not np.any(prepared.truth["y"].radius) or prepared.arguments["w_dtype"] in ("nf4", "float8_e4m3fn")


@pytest.mark.parametrize(
    ("conventions", "acts_as"),
    [
        (["activations-rounded-to-int8"], [127, 0, 2, 2]),
        (["activations-rounded-to-int8", "ties-away-from-zero"], [127, 1, 2, 3]),
    ],
)
def test_int8_activations(conventions, acts_as):
    assert under(conventions, x=[[127, 0.5, 1.5, 2.5]], w=np.eye(4, dtype=int) + 8, scale=1).tolist() == [acts_as]


def test_a_finer_accuracy_forbids_int8():
    given = {"x": [[127, 0.5]], "w": [[8, 9]], "scale": 1, "accuracy": "bfloat16"}
    assert under(["activations-rounded-to-int8"], **given).tolist() == [[0.5]]
    assert under(["activations-rounded-to-int8", "accuracy-setting-ignored"], **given).tolist() == [[0]]


@pytest.mark.parametrize(
    ("dtype", "outlier", "decibels"),
    [("float16", 1, 74), ("bfloat16", 1, 56), ("int8", 1, 45), ("bfloat16", 100, 56), ("int8", 100, 39)],
)
def test_the_documented_cost_of_narrow_activations(dtype, outlier, decibels):
    random = np.random.RandomState(0)
    x = random.normal(size=(256, 1024))
    x[:, 1] *= outlier
    given = {"x": x, "w": random.randint(0, 16, (64, 1024)), "scale": 2**-6}
    exact, narrow = under([], **given), under([f"activations-rounded-to-{dtype}"], **given)
    assert 20 * np.log10(np.linalg.norm(exact) / np.linalg.norm(narrow - exact)) == pytest.approx(decibels, abs=1)


def test_bfloat16_that_is_rounded_up_only_from_odd():
    x = np.float32([[254, 0.75], [255, 0.5], [256, 1.5]]).astype(ml_dtypes.bfloat16).astype(np.float32)
    given = {"x": x, "w": [[9, 9]], "scale": 1, "float_dtype": "bfloat16"}
    assert under([], **given).ravel().tolist() == [255, 256, 258]
    assert under(["bfloat16-rounded-up-only-from-odd"], **given).ravel().tolist() == [254, 256, 256]


@pytest.mark.parametrize(
    ("arguments", "field"),
    [
        ({"w": [[16, 0]]}, "w"),
        ({"w": [[0.25, 1]], "w_dtype": "float4_e2m1fn"}, "w"),
        ({"w": [[0.5, 1]], "w_dtype": "float4_e2m1fn", "zero_point": 1}, "zero_point"),
        ({"x": [[1, 2, 3]]}, "x"),
        ({"x": [[1e5, 1]], "float_dtype": "float16"}, "x"),
        ({"scale": [[1, 2]]}, "scale"),
        ({"block_index": [0, 1]}, "block_index"),
        ({"bias": [1, 2]}, "bias"),
        ({"block_size": 0}, "block_size"),
    ],
)
def test_bad_arguments_are_named(arguments, field):
    with pytest.raises(InvalidArgument, match=f"^{field}"):
        reference.weight_only_matmul(**{"x": [[1, 2]], "w": [[3, 4]], "scale": 1} | arguments)
