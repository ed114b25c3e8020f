"""A legitimate convention is a fault on a case where it does more than rounding can. The real judge says so."""

from pathlib import Path

import numpy as np
import pytest

from faults.judging import InProcess
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import CONVENTIONS, Rules
from qconform.spec.case import Case


def judged(op, conventions, **arguments):
    """The result of a user's case, on a kernel that computes every case with these conventions."""

    def kernel(**given):
        return {name: item.value for name, item in OPS[op].expect(given, Rules.named(*conventions.split())).items()}

    result = InProcess(kernel).judge(Case(Path("mine.toml"), "mine", OPS[op], {}, {}).given(arguments), explain=True)
    assert sorted(conventions.split()) in (result.explanation, *result.alternatives)
    assert not any(CONVENTIONS[name].fault for name in result.explanation)
    assert result.verdict == ("deviates" if result.gross else "convention")
    return result


def product(y_scale, largest):
    zero_points = {"a_zero_point": 0, "b_zero_point": 0, "y_zero_point": 0}
    a = np.arange(-largest, largest + 1)
    return {"a": a, "b": [127], "a_scale": 1.0, "b_scale": 1.0, "y_scale": y_scale, "dtype": "int8", **zero_points}


@pytest.mark.parametrize(
    ("y_scale", "largest", "steps", "gross"),
    [
        (600.0, 127, 27, True),  # the multiplier is 0
        (600.0, 9, 2, True),  # no code moves far, but five have become one
        (200.0, 127, 18, True),  # it is 1/256 for 1/200
        (130.0, 127, 2, False),
    ],
)
def test_a_short_multiplier_is_a_rounding_only_while_it_stays_near(y_scale, largest, steps, gross):
    result = judged("qmul", "multiplier-in-256ths", **product(y_scale, largest))
    assert (result.steps, result.gross) == (steps, gross)


@pytest.mark.parametrize(("magnitude", "gross"), [(1e-9, True), (2e-6, True), (1e-5, False)])
def test_a_floor_is_gross_once_it_costs_two_bits(magnitude, gross):
    x = [[-magnitude, magnitude]]
    assert judged("observe_minmax", "scale-at-least-epsilon", x=x, dtype="uint8").gross == gross


def test_a_guard_may_do_its_job_on_a_scale_too_small_to_divide_by():
    assert not judged("observe_minmax", "scale-at-least-epsilon", x=[[-1e-40, 1e-40]], dtype="uint8").gross


def test_a_guard_that_turns_every_value_into_zero_is_gross():
    given = {"x": np.arange(-100, 100) * 1e-7, "scale": 1e-7, "zero_point": 0, "dtype": "int8"}
    assert judged("fake_quantize", "small-range-stretched", **given).gross


def test_a_finite_range_that_turns_into_nan_is_gross():
    given = {"x": [[1, np.nan], [-1, 2]], "momentum": 0.0, "dtype": "uint8"}
    assert judged("observe_ema", "nan-outlives-zero-momentum", **given).gross


def test_a_tie_may_switch_a_gradient_and_flip_its_sum():
    given = {"x": [0.5] * 20 + [2.5] * 20, "scale": 1.0, "zero_point": 0, "qmin": -8, "qmax": 7}
    result = judged("lsq", "ties-away-from-zero", **given)
    assert (result.worst.expected, result.worst.actual, result.gross) == (-20, 20, False)


def test_ties_may_make_up_the_whole_of_a_dynamic_product():
    given = {"x": [[255] + [0.5] * 31], "w": [[0] + [100] * 31], "w_scale": 1.0}
    result = judged("dynamic_linear", "ties-toward-positive", **given)
    assert (result.worst.expected, result.worst.actual, result.gross) == (0, 3100, False)


def test_a_narrow_float_that_the_case_asks_for_may_cost_many_steps():
    given = {"x": np.linspace(2e4, 4e4, 99), "scale": 1.28125, "zero_point": 0, "dtype": "int16"}
    result = judged("quantize", "reciprocal-and-product-in-half-precision", **given, float_dtype="bfloat16")
    assert result.steps > 50
    assert not result.gross


def test_another_definition_may_be_far_and_a_guard_is_measured_from_it():
    given = {"x": [[-0.01, 0.02], [-0.02, 0.01]], "momentum": 0.99, "dtype": "uint8"}
    result = judged("observe_ema", "average-starts-at-six", **given)
    assert result.max_abs_error > 5
    assert not result.gross
    both = "scale-at-least-epsilon symmetric-scale-over-half-the-steps"
    for tiny, gross in ((1e-5, False), (1e-9, True)):
        given = {"x": [[[tiny], [1.0]]], "axis": 0, "dtype": "int8", "symmetric": True}
        assert judged("observe_minmax", both, **given).gross == gross


@pytest.mark.parametrize(("qmin", "qmax", "gross"), [(0, 15, True), (-8, 7, False)])
def test_not_even_another_definition_may_wipe_out_a_tensor(qmin, qmax, gross):
    """A negative step only mirrors a signed grid."""
    given = {"x": np.tile([3.0, 0.11, 1.0], (2, 1, 1)), "role": "activation", "learning_rate": 0.1, "scale": 0.05}
    assert judged("lsq_training", "step-turns-negative", **given, qmin=qmin, qmax=qmax).gross == gross


def test_no_fault_is_another_definition():
    assert not [name for name, convention in CONVENTIONS.items() if convention.fault and convention.redefines]
