"""The training reference, against a float32 training loop that shares no code with it."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faults.orders import Ascending
from faults.plain import implementation
from qconform import reference
from qconform.reference.core.compare import Tolerance, misses
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import CONVENTIONS, STANDARD, RecordingRules, Rules

F = np.float32
OP = OPS["lsq_training"]


def a_run(seed):
    rng = np.random.default_rng(seed)
    qmin, qmax = [(-2, 1), (0, 7), (-8, 7), (0, 255), (-128, 127)][seed % 5]
    arguments = {"x": F(rng.normal(0.3, 1, (8, 4, 25))), "grad": F(rng.uniform(-1, 1, (8, 4, 25)))}
    arguments |= {"qmin": qmin, "qmax": qmax, "learning_rate": 0.01, "warmup": 1 + seed % 3}
    arguments |= {"learn_offset": bool(seed % 2), "role": "activation"}
    return arguments, implementation("lsq_training", Ascending)(**OP.bind(**arguments))


def wrong_rows(arguments, actual, rules=STANDARD):
    truth = OP.expect(OP.bind(**arguments), rules, actual)
    marks = {name: misses(truth[name], actual[name], Tolerance(), None) for name in truth}
    return {(name, int(row)) for name in marks for row in np.nonzero(marks[name])[0]}


def test_a_right_float32_training_loop_passes_on_100_seeds():
    for seed in range(100):
        assert wrong_rows(*a_run(seed)) == set(), seed


def test_alone_the_reference_follows_the_same_trajectory():
    arguments, actual = a_run(2)
    np.testing.assert_allclose(reference.lsq_training(**arguments)["scale"], actual["scale"], rtol=1e-5)
    assert np.ptp(actual["scale"][3:]) > 1e-3


def test_a_flipped_tie_is_blamed_on_its_own_step_and_no_later_one():
    arguments = {"x": [[2.5, 1], [3.3, 1], [1.2, 1]], "role": "weight", "qmin": -8, "qmax": 7}
    arguments |= {"scale": 1.0, "learning_rate": 0.1}
    away = OP.expect(OP.bind(**arguments), Rules.named("ties-away-from-zero"))
    actual = {name: output.value for name, output in away.items()}
    assert actual["scale"][2] != reference.lsq_training(**arguments)["scale"][2]
    assert wrong_rows(arguments, actual) == {("y", 0), ("dscale", 0)}


def test_a_step_that_does_not_follow_its_own_gradient_fails():
    arguments, actual = a_run(2)
    actual["scale"][5] *= F(1.00001)
    assert ("scale", 5) in wrong_rows(arguments, actual)


@pytest.mark.parametrize(("step", "right"), [(1e-7, True), (3.0, True), (0.0, False), (-1.0, False), (np.nan, False)])
def test_zero_data_takes_any_positive_step(step, right):
    arguments = {"x": np.zeros((2, 1, 2)), "role": "activation", "qmin": -8, "qmax": 7, "learning_rate": 0.1}
    actual = reference.lsq_training(**arguments) | {"scale": F([step, step])}
    assert (not wrong_rows(arguments, actual)) == right


def test_a_checkpoint_changes_nothing():
    arguments, _ = a_run(1)
    np.testing.assert_equal(reference.lsq_training(**arguments, reload_before=3), reference.lsq_training(**arguments))


def test_each_channel_learns_as_a_tensor_of_its_own():
    x = np.random.default_rng(0).normal(size=(5, 6, 3))
    params = {"role": "weight", "qmin": -8, "qmax": 7, "learning_rate": 0.05, "warmup": 2}
    together = reference.lsq_training(x, axis=1, **params)["scale"]
    for channel in range(3):
        np.testing.assert_allclose(together[:, channel], reference.lsq_training(x[..., channel], **params)["scale"])


def test_tqt_training_descends_along_the_gradient_of_tqt():
    x = F(np.random.default_rng(0).normal(size=(4, 30)))
    out, exponent = reference.tqt_training(x, log2_scale=-3.2, qmin=-8, qmax=7, learning_rate=0.5), F(-3.2)
    for batch, reported in zip(x, out["log2_scale"], strict=True):
        assert reported == pytest.approx(exponent, abs=1e-5)
        exponent -= 0.5 * reference.tqt(batch, log2_scale=float(exponent), qmin=-8, qmax=7)["dlog2_scale"]
    assert abs(exponent + 3.2) > 0.01


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.data(), st.sampled_from([None, 1]), st.booleans(), st.sampled_from([(4, 2, 3), (4, 1, 1)]))
def test_no_choice_of_conventions_raises_or_changes_a_shape(data, axis, learn_offset, shape):
    x = np.resize(F([0.0, 9.0, 0.0, -2.5, 1e30]), shape)
    params = {"role": "weight", "qmin": 0, "qmax": 3, "learning_rate": 1.0, "warmup": 2, "reload_before": 2}
    arguments, recorder = OP.bind(x=x, axis=axis, learn_offset=learn_offset, **params), RecordingRules()
    truth = OP.expect(arguments, recorder)
    steps = recorder.consulted | {CONVENTIONS[name].step for name in ("zero-step-not-guarded", "step-turns-negative")}
    chosen = [data.draw(st.sampled_from([None, *step.conventions])) for step in sorted(steps, key=lambda s: s.name)]
    outputs = OP.expect(arguments, Rules(filter(None, chosen)))
    assert [out.value.shape for out in outputs.values()] == [out.value.shape for out in truth.values()]


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"x": [1.0, 2.0]}, "x"),
        ({"x": [[1.0], [math.nan]]}, "x"),
        ({"role": "bias"}, "role"),
        ({"learning_rate": -1.0}, "learning_rate"),
        ({"warmup": 0}, "warmup"),
        ({"warmup": 2}, "warmup"),
        ({"warmup": 1, "scale": 1.0}, "warmup"),
        ({"warmup_momentum": 2.0}, "warmup_momentum"),
        ({"reload_before": 2}, "reload_before"),
        ({"role": "activation", "axis": 0}, "axis"),
        ({"learn_offset": True, "zero_point": 1}, "zero_point"),
        ({"qmax": 0}, "qmax"),
    ],
)
def test_a_bad_argument_is_named(change, field):
    arguments = {"x": [[1.0], [2.0]], "role": "weight", "qmin": -8, "qmax": 7, "learning_rate": 0.1}
    with pytest.raises(reference.InvalidArgument) as raised:
        reference.lsq_training(**arguments | change)
    assert raised.value.field == field
