from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faults.orders import AverageByDifference
from faults.plain import implementation
from qconform import reference
from qconform.reference.core.compare import Tolerance, count_misses
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import CONVENTIONS, RecordingRules, Rules

seeded = settings(derandomize=True, deadline=None, max_examples=40)
values = st.integers(-(2**20), 2**20).map(lambda n: n / 1024)
streams = st.lists(st.lists(values, min_size=3, max_size=3), min_size=1, max_size=6)
schemes = st.sampled_from(
    [
        {"dtype": "uint8", "qmin": 0, "qmax": 255, "symmetric": False},
        {"dtype": "int8", "qmin": -127, "qmax": 127, "symmetric": False},
        {"dtype": "int8", "qmin": -128, "qmax": 127, "symmetric": True},
        {"dtype": "uint8", "qmin": 0, "qmax": 15, "symmetric": True},
    ]
)
momenta = st.sampled_from([None, 0.0, 0.5, 0.9, 1.0])


def observe(x, momentum, **params):
    if momentum is None:
        return reference.observe_minmax(x=x, **params)
    return reference.observe_ema(x=x, momentum=momentum, **params)


def rational_ranges(x, momentum):
    state = None
    for batch in x:
        low, high = Fraction(min(batch)), Fraction(max(batch))
        if state and momentum is None:
            low, high = min(low, state[0]), max(high, state[1])
        elif state:
            weight = Fraction(momentum)
            low, high = weight * state[0] + (1 - weight) * low, weight * state[1] + (1 - weight) * high
        state = low, high
        yield state


@pytest.mark.parametrize(
    ("x", "scale", "zero_point"),
    [
        ([0, 2, -3, -2.5, 1.34, 0.5], 0.0196078438, 153),
        ([-1.0, -2.1, -1.3, -2.5, -3.34, -4.0], 0.0156862754, 255),
        ([[1, 2.1, 1.3, 2.5], [3.34, 4.0, 1.5, 2.6], [3.9, 4.0, 3.0, 2.345]], 0.0156862754, 0),
    ],
)
def test_node_cases_of_onnx_dynamic_quantize_linear(x, scale, zero_point):
    out = reference.observe_minmax(x=[x], dtype="uint8")
    assert (out["scale"][0], out["zero_point"][0]) == (np.float32(scale), zero_point)


@seeded
@given(streams, momenta, schemes)
def test_agrees_with_rational_arithmetic(x, momentum, scheme):
    out, qmin, qmax = observe(x, momentum, **scheme), scheme["qmin"], scheme["qmax"]
    for row, (low, high) in enumerate(rational_ranges(x, momentum)):
        assert [out["min"][row], out["max"][row]] == pytest.approx([float(low), float(high)], rel=1e-7, abs=1e-12)
        low, high = min(low, 0), max(high, 0)
        if high - low < 1e-6:
            continue
        if scheme["symmetric"]:
            zero_point = (qmin + qmax + 1) // 2
            scale = max(-low, high) / (qmax - zero_point)
        else:
            scale = (high - low) / (qmax - qmin)
            zero_point = qmin - low / scale
        assert out["scale"][row] == pytest.approx(float(scale), rel=1e-7)
        assert abs(int(out["zero_point"][row]) - zero_point) <= 0.5 + 1e-9


@seeded
@given(streams, schemes)
def test_minmax_grid_covers_all_data_in_any_order(x, scheme):
    out, backward = observe(x, None, **scheme), observe(x[::-1], None, **scheme)
    assert all(out[name][-1] == backward[name][-1] for name in out)
    low, high = (np.array([scheme["qmin"], scheme["qmax"]]) - out["zero_point"][-1]) * float(out["scale"][-1])
    assert low - 0.501 * out["scale"][-1] <= np.min(x) <= np.max(x) <= high + 0.501 * out["scale"][-1]


@seeded
@given(streams, momenta, st.sampled_from([("disable", "enable"), ("eval", "train"), ("empty", "enable")]))
def test_a_batch_that_is_shut_out_leaves_no_trace(x, momentum, pair):
    events = [[] for _ in x] + [[pair[0]], [pair[1], "reload"]]
    out = observe([*x, [-1e6, 0, 1e6], x[0]], momentum, dtype="uint8", events=events)
    plain = observe([*x, x[0]], momentum, dtype="uint8")
    for name in out:
        assert out[name].tolist() == [*plain[name][:-1], plain[name][-2], plain[name][-1]]


@pytest.mark.parametrize("momentum", [None, 0.9])
def test_each_channel_is_an_observer_of_its_own(momentum):
    x = np.random.default_rng(0).normal(size=(4, 2, 3, 5))
    out = observe(x, momentum, dtype="int8", axis=-2)
    for channel in range(3):
        alone = observe(x[:, :, channel], momentum, dtype="int8")
        assert all((out[name][:, channel] == alone[name]).all() for name in out)


def test_groups_are_runs_of_a_channel():
    x = np.arange(8).reshape(1, 4, 2)
    assert observe(x, 0.0, dtype="int8", axis=1, group_size=2)["max"].tolist() == [[[2, 6], [3, 7]]]


@seeded
@given(st.integers(0, 1000), momenta, schemes)
def test_every_rank_equals_one_observer_of_the_joined_batch(seed, momentum, scheme):
    x = np.random.default_rng(seed).normal(size=(4, 3, 5))
    out, joined = reference.observe_sync(x=x, momentum=momentum, **scheme), observe(x, momentum, **scheme)
    assert all((out[name] == joined[name][:, None]).all() for name in out)


class GridInFloat32:
    def affine(self, low, high):
        return super().affine(np.float32(low), np.float32(high))


@pytest.mark.parametrize("changes", [(), (AverageByDifference,)], ids=["weighted", "by-difference"])
@pytest.mark.parametrize("momentum", [0.0, 0.9, 0.999])
def test_a_right_float32_observer_passes_on_100_seeds(momentum, changes):
    op, observer = OPS["observe_ema"], implementation("observe_ema", GridInFloat32, *changes)
    for seed in range(100):
        arguments = op.bind(x=np.random.default_rng(seed).normal(0.3, 2, (30, 9)), momentum=momentum, dtype="uint8")
        truth, actual = op.expect(arguments), observer(**arguments)
        assert count_misses(truth, truth, actual, Tolerance()) == 0, seed


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("observe_minmax", {"axis": 0}),
        ("observe_ema", {"momentum": 0.0, "axis": 0, "group_size": 1, "symmetric": True}),
        ("observe_sync", {"momentum": 0.9, "symmetric": True}),
        ("observe_passive", {"scale": 1e-30, "zero_point": 0}),
        ("observe_histogram", {"method": "l2", "bins": 16, "qmin": -8, "qmax": 7}),
        ("observe_histogram", {"method": "kl", "bins": 128, "symmetric": True}),
        ("observe_histogram", {"method": "percentile", "percentile": 100, "symmetric": True}),
    ],
)
def test_no_convention_raises_on_hostile_data(name, params):
    x = np.reshape([1, 1, 0, 0, 1e-40, 1e-40, np.nan, np.inf, -3e38, 3e38], (5, 2, 1))
    op, recording = OPS[name], RecordingRules()
    arguments = op.bind(x=x, dtype="int8", events=[["eval"], ["train"], ["reload"], [], []], **params)
    truth = op.expect(arguments, recording)
    garbage = {output: np.full(expected.value.shape, np.nan) for output, expected in truth.items()}
    for convention in CONVENTIONS.values():
        if convention.step in recording.consulted:
            assert list(op.expect(arguments, Rules([convention]), garbage)) == list(truth)


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("x", {"x": [1, 2]}),
        ("momentum", {"momentum": 1.5}),
        ("axis", {"axis": 1}),
        ("qmax", {"qmin": 0, "qmax": 1, "symmetric": True}),
        ("group_size", {"group_size": 2}),
        ("group_size", {"group_size": 2, "axis": 0}),
        ("events", {"events": [[]]}),
        ("events", {"events": [[], ["pause"]]}),
        ("events", {"events": [["disable"], ["reload"]]}),
        ("events", {"events": [[], ["empty"]], "axis": 0}),
    ],
)
def test_bad_arguments_name_their_field(field, change):
    with pytest.raises(reference.InvalidArgument) as caught:
        reference.observe_ema(**{"x": [[1, 2], [3, 4]], "momentum": 0.9, "dtype": "uint8", **change})
    assert caught.value.field == field


@pytest.mark.parametrize("shape", [(2, 2), (2, 9, 1), (2, 2, 0)])
def test_data_for_ranks_needs_a_sane_shape(shape):
    with pytest.raises(reference.InvalidArgument, match=r"^x: "):
        reference.observe_sync(x=np.ones(shape), dtype="uint8")
