import math

import numpy as np
import pytest

from faults.catalogue.dynamic import GatesInTorchOrder, InputNotQuantized
from faults.plain import implementation
from qconform import reference
from qconform.reference.core.compare import Tolerance, count_misses
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import Rules

F = np.float32
#: Ways to count steps in float32 that are all right.
SCALINGS = {
    "divide": lambda x, width, zero_point: np.rint(x / (width / F(255))) + zero_point,
    "reciprocal": lambda x, width, zero_point: np.rint(x * (F(1) / (width / F(255)))) + zero_point,
    "steps-over-range": lambda x, width, zero_point: np.rint(x * (F(255) / width)) + zero_point,
    "zero-point-first": lambda x, width, zero_point: np.rint(x * (F(1) / (width / F(255))) + zero_point),
}


def counting(scaling, nudge=0):
    class Counting:
        def quantize(self, x):
            low, high = self.span(x)
            width = F(high - low) or F(255)
            zero_point = SCALINGS[scaling](-low, width, F(0))
            codes = np.clip(SCALINGS[scaling](x, width, zero_point), 0, 255)
            codes.flat[-1] += nudge if codes.flat[-1] < 128 else -nudge
            return codes - zero_point, width / F(255)

    return Counting


def linear(case, *changes):
    return implementation("dynamic_linear", *changes)(**case)


def lstm(case, *changes):
    return implementation("dynamic_lstm", *changes)(**case)


def missed(op, arguments, outputs, *conventions):
    expected = OPS[op].expect(arguments, Rules.named(*conventions), outputs)
    return count_misses(expected, expected, outputs, Tolerance())


def near_ties(random, shape, count):
    """Rows over one range, whose zero point is on a tie half of the time, with `count` elements on a tie."""
    step, below = random.uniform(0.003, 0.02), random.integers(60, 400) / 2
    steps = random.integers(1, 254, shape) - math.floor(below) + 0.5 * (np.arange(shape[-1]) >= shape[-1] - count)
    steps[..., :2] = -below, 255 - below
    return F(steps * step)


def linear_case(seed, count=3):
    random = np.random.default_rng(seed)
    w, bias = random.integers(-128, 128, (7, 24)), random.normal(size=7)
    return OPS["dynamic_linear"].bind(near_ties(random, (4, 24), count), w, bias, w_scale=random.uniform(0.001, 0.1))


def lstm_case(seed):
    random = np.random.default_rng(seed)
    w, r = (random.integers(-128, 128, (20, size)) for size in (9, 5))
    x, bias = near_ties(random, (4, 2, 9), 1), random.normal(size=20)
    return OPS["dynamic_lstm"].bind(x, w, r, bias, w_scale=0.004, r_scale=0.009)


@pytest.mark.parametrize("scaling", SCALINGS)
def test_right_linear_layers_pass_on_100_seeds(scaling):
    cases = [linear_case(seed, count=(3, 20)[seed % 2]) for seed in range(100)]
    assert [missed("dynamic_linear", case, linear(case, counting(scaling))) for case in cases] == [0] * 100


@pytest.mark.parametrize("scaling", ["divide", "zero-point-first"])
def test_right_lstms_pass_on_100_seeds(scaling):
    cases = [lstm_case(seed) for seed in range(100)]
    assert [missed("dynamic_lstm", case, lstm(case, counting(scaling))) for case in cases] == [0] * 100


def test_those_seeds_need_the_second_right_code():
    def differs(case):
        expected = OPS["dynamic_linear"].expect(case)
        return count_misses(expected, expected, linear(case, counting("steps-over-range")), Tolerance()) > 0

    assert sum(differs(linear_case(seed)) for seed in range(20)) >= 10


@pytest.mark.parametrize("seed", range(5))
def test_one_wrong_code_away_from_a_tie_fails(seed):
    case = linear_case(seed, count=0)
    assert missed("dynamic_linear", case, linear(case, counting("divide", nudge=1))) > 0


@pytest.mark.parametrize("seed", range(5))
def test_a_float_product_fails_even_beside_ties(seed):
    case = linear_case(seed)
    assert missed("dynamic_linear", case, linear(case, InputNotQuantized)) > 20


def test_an_lstm_with_swapped_gates_fails():
    case = lstm_case(0)
    assert missed("dynamic_lstm", case, lstm(case, GatesInTorchOrder)) > 20


def test_a_wrong_lstm_step_is_blamed_alone():
    case = lstm_case(1)
    outputs = lstm(case)
    outputs["y"][-1, 0, 0] += 1e-4
    assert missed("dynamic_lstm", case, outputs) == 1


def test_a_wrong_cell_state_fails():
    case = lstm_case(2)
    outputs = lstm(case)
    outputs["c"] = outputs["c"] + F(1e-4)
    assert missed("dynamic_lstm", case, outputs) == outputs["c"].size


def test_ties_on_an_exact_grid_have_one_right_code():
    case = OPS["dynamic_linear"].bind([[255, 0.5, 2.5]], [[0, 1, 10]], w_scale=1.0)
    assert missed("dynamic_linear", case, {"y": F([[20]])}) == 0
    assert missed("dynamic_linear", case, {"y": F([[31]])}) == 1
    assert missed("dynamic_linear", case, {"y": F([[31]])}, "ties-away-from-zero") == 0


def test_reduced_range_has_127_steps():
    assert reference.dynamic_linear([[254, 3.2]], [[0, 1]], w_scale=1.0, reduce_range=True).tolist() == [[4]]


def test_rows_quantized_apart_equal_single_rows():
    case = linear_case(3, count=0)
    case["x"] = case["x"] * F([[1], [0.3], [7], [0.01]])
    together = OPS["dynamic_linear"].expect(case, Rules.named("input-quantized-per-row"))["y"].value
    apart = [reference.dynamic_linear(**{**case, "x": row[None]})[0] for row in case["x"]]
    np.testing.assert_array_equal(together, apart)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"x": [1.0, 2.0]}, "x"),
        ({"x": [[1.0, math.nan]]}, "x"),
        ({"w": [[1, 2, 3]]}, "w"),
        ({"bias": [1.0, 2.0]}, "bias"),
        ({"w_scale": [1.0, 2.0]}, "w_scale"),
        ({"w_scale": 0.0}, "w_scale"),
        ({"w_zero_point": 128}, "w_zero_point"),
    ],
)
def test_bad_linear_arguments_are_named(change, field):
    with pytest.raises(reference.InvalidArgument, match=f"^{field}: "):
        reference.dynamic_linear(**{"x": [[1.0, 2.0]], "w": [[1, 2]], "w_scale": 1.0, **change})


@pytest.mark.parametrize(
    ("change", "field"),
    [({"x": [[1.0]]}, "x"), ({"r": [[1]] * 3}, "r"), ({"w": [[1]] * 8}, "w"), ({"h0": [0.0]}, "h0")],
)
def test_bad_lstm_arguments_are_named(change, field):
    given = {"x": [[[1.0]]], "w": [[1]] * 4, "r": [[1]] * 4, "w_scale": 1.0, "r_scale": 1.0}
    with pytest.raises(reference.InvalidArgument, match=f"^{field}: "):
        reference.dynamic_lstm(**{**given, **change})
