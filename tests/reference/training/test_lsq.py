"""The hand-written gradients of lsq and tqt, against finite differences and a plain float32 implementation."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faults.orders import REORDERED
from faults.plain import implementation
from qconform import reference
from qconform.reference.core.compare import Tolerance, count_misses
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import RecordingRules, Rules

F = np.float32
GRIDS = [(-2, 1), (0, 3), (-4, 3), (0, 7), (-8, 7), (0, 15), (-128, 127), (0, 255)]


def finite_differences(function, point, h=1e-6):
    slopes = np.zeros(point.shape)
    for index in np.ndindex(point.shape):
        nudge = np.zeros(point.shape)
        nudge[index] = h
        slopes[index] = (function(point + nudge) - function(point - nudge)) / (2 * h)
    return slopes


def clear_of_kinks(rng, shape, low, high):
    """Positions in steps, past both ends, and never near a tie or an end."""
    return rng.integers(2 * low - 6, 2 * high + 6, shape) / 2 + rng.uniform(0.05, 0.45, shape)


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize(("qmin", "qmax"), GRIDS)
def test_lsq_gradients_are_those_of_the_straight_through_surrogate(qmin, qmax, axis):
    rng = np.random.default_rng([qmax, qmin + 128])
    along = {None: (1, 1), 0: (4, 1), 1: (1, 6)}[axis]
    scale, offset = (F(rng.uniform(0.1, 2, along)).astype(float) for _ in range(2))
    zero_point = rng.integers(qmin, qmax + 1, along).astype(float)
    x = F((clear_of_kinks(rng, (4, 6), qmin, qmax) - zero_point) * scale + offset).astype(float)
    grad = F(rng.uniform(-1, 1, x.shape))
    point = {"x": x, "scale": scale, "zero_point": zero_point, "offset": offset}

    def clipped(x, scale, zero_point, offset):
        return np.clip((x - offset) / scale + zero_point, qmin, qmax)

    # The surrogate adds the rounding error at the point as a constant.
    error = np.rint(clipped(**point)) - clipped(**point)

    def surrogate(**at):
        return (clipped(**at) + error - at["zero_point"]) * at["scale"] + at["offset"]

    params = {name: point[name].squeeze().tolist() for name in ("scale", "zero_point", "offset")}
    out = reference.lsq(x, grad, **params, qmin=qmin, qmax=qmax, axis=axis, grad_scale=0.5, learn_zero_point=True)
    np.testing.assert_allclose(out["y"], surrogate(**point), rtol=1e-6, atol=1e-6)
    for name in point:
        slopes = finite_differences(lambda at, name=name: (grad * surrogate(**{**point, name: at})).sum(), point[name])
        expected = slopes if name == "x" else 0.5 * slopes.squeeze()
        np.testing.assert_allclose(out[f"d{name}"], expected, atol=2e-4, err_msg=name)


@pytest.mark.parametrize("axis", [None, 1])
@pytest.mark.parametrize(("qmin", "qmax"), GRIDS)
def test_tqt_gradients_are_those_of_the_straight_through_surrogate(qmin, qmax, axis):
    rng = np.random.default_rng([qmax, qmin + 128])
    exponent = F(rng.uniform(-4, 1, () if axis is None else 6)).astype(float)
    lift = np.ceil(exponent) - exponent
    x = F(clear_of_kinks(rng, (4, 6), qmin, qmax) * 2 ** (exponent + lift)).astype(float)
    grad = F(rng.uniform(-1, 1, x.shape))
    v = x / 2 ** np.ceil(exponent)
    codes = np.clip(np.rint(v), qmin, qmax)

    def loss(x, exponent):
        scale = 2 ** (exponent + lift)
        return (grad * np.where(codes == np.rint(v), x / scale + codes - v, codes) * scale).sum()

    out = reference.tqt(x, grad, log2_scale=exponent.tolist(), qmin=qmin, qmax=qmax, axis=axis)
    np.testing.assert_array_equal(out["y"], codes * 2 ** np.ceil(exponent))
    np.testing.assert_allclose(out["dx"], finite_differences(lambda at: loss(at, exponent), x), atol=1e-5)
    np.testing.assert_allclose(out["dlog2_scale"], finite_differences(lambda at: loss(x, at), exponent), atol=2e-4)


def misses(op, actual, **arguments):
    truth = OPS[op].expect(OPS[op].bind(**arguments))
    return count_misses(truth, truth, actual, Tolerance())


@pytest.mark.parametrize("op", ["lsq", "tqt"])
def test_a_right_float32_implementation_passes_on_100_random_grids_in_any_order(op):
    for seed in range(100):
        rng = np.random.default_rng(seed)
        (qmin, qmax), size = GRIDS[seed % len(GRIDS)], int(rng.choice([1, 2, 7, 216, 3000]))
        if op == "lsq":
            zero_point, scale = int(rng.integers(qmin, qmax + 1)), float(10 ** rng.uniform(-4, 2))
            params = {"scale": scale, "zero_point": zero_point, "grad_scale": 1 / math.sqrt(size * qmax)}
        else:
            params = {"log2_scale": float(F(rng.uniform(-8, 3)))}
            zero_point, scale = 0, 2.0 ** math.ceil(params["log2_scale"])
        x = (np.round(rng.uniform(qmin - 2, qmax + 2, size), seed % 4 + 1) - zero_point) * scale
        arguments = OPS[op].bind(x, rng.uniform(seed % 2 - 1, 1, size), qmin=qmin, qmax=qmax, **params)
        for order in REORDERED[op]:
            assert misses(op, implementation(op, order)(**arguments), **arguments) == 0, (seed, order)


def test_one_flipped_tie_shows_in_the_step_gradient_of_a_probe_sized_case():
    x = F([2.5, *np.linspace(-9, 8, 431)])
    arguments = {"x": x, "scale": 1.0, "zero_point": 0, "qmin": -8, "qmax": 7}
    assert misses("lsq", {"dscale": reference.lsq(**arguments)["dscale"] + F(0.5)}, **arguments) == 1


def test_nan_leaves_only_its_own_channel_unjudged():
    arguments = OPS["lsq"].bind(x=[[1.0, np.nan], [1.0, 2.0]], scale=1.0, zero_point=0, qmin=-8, qmax=7, axis=0)
    assert OPS["lsq"].expect(arguments)["dscale"].unjudged.tolist() == [True, False]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.data(), st.sampled_from([((), None), ((0, 3), 1), ((3, 0), 1), ((2, 3), -1), ((3,), 0), ((5,), None)]))
def test_no_choice_of_conventions_raises_or_changes_a_shape(data, layout):
    shape, axis = layout
    x = np.resize(F([0.5, np.inf, -3e19, np.nan, 7.0]), shape)
    for op, params in (
        ("lsq", {"scale": 0.3, "zero_point": -3, "offset": 0.1, "learn_zero_point": True}),
        ("tqt", {"log2_scale": -1.5}),
    ):
        arguments, recorder = OPS[op].bind(x=x, qmin=-8, qmax=7, axis=axis, **params), RecordingRules()
        truth = OPS[op].expect(arguments, recorder)
        steps = sorted(recorder.consulted, key=lambda step: step.name)
        chosen = [data.draw(st.sampled_from([None, *step.conventions])) for step in steps]
        outputs = OPS[op].expect(arguments, Rules(filter(None, chosen)))
        assert {name: out.value.shape for name, out in outputs.items()} == {
            name: out.value.shape for name, out in truth.items()
        }


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"qmin": 7}, "qmin"),
        ({"qmax": 2**20}, "qmax"),
        ({"scale": 0.0}, "scale"),
        ({"zero_point": 9}, "zero_point"),
        ({"grad": [1.0]}, "grad"),
        ({"grad_scale": math.nan}, "grad_scale"),
        ({"offset": math.inf}, "offset"),
        ({"offset": [0.0, 1.0]}, "offset"),
        ({"axis": 1}, "axis"),
    ],
)
def test_lsq_names_a_bad_argument(change, field):
    with pytest.raises(reference.InvalidArgument) as raised:
        reference.lsq(**{"x": [1.0, 2.0], "scale": 1.0, "zero_point": 0, "qmin": -8, "qmax": 7, **change})
    assert raised.value.field == field


@pytest.mark.parametrize(("change", "field"), [({"log2_scale": math.nan}, "log2_scale"), ({"qmin": 1}, "qmin")])
def test_tqt_names_a_bad_argument(change, field):
    with pytest.raises(reference.InvalidArgument) as raised:
        reference.tqt(**{"x": [1.0], "log2_scale": 0.0, "qmin": -8, "qmax": 7, **change})
    assert raised.value.field == field
