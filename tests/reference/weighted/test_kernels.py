"""The weighted kernels against scalar loops in rational arithmetic, and against ONNX's node cases."""

import itertools
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qconform import reference
from qconform.reference import InvalidArgument
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import RecordingRules, Rules
from qconform.reference.tensors.kernels import convolution
from qconform.spec.loader import built_in_cases

UNIT = {"x_scale": 1.0, "x_zero_point": 0, "w_scale": 1.0, "y_scale": 1.0, "y_zero_point": 0, "dtype": "int8"}
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
seeds = st.integers(0, 2**32)


def rational(value):
    return Fraction(float(np.float32(value)))


def codes(random, shape, dtype):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def random_params(random, outputs):
    dtype, w_dtype = random.choice(["int8", "uint8"], 2).tolist()
    bias = [{}, {"bias": random.integers(-9999, 9999, outputs)}, {"float_bias": random.normal(0, 9, outputs)}]
    return {
        "x_scale": float(random.choice([0.25, 0.1])),
        "x_zero_point": int(codes(random, (), dtype)),
        "w_scale": random.choice([0.5, 0.03, 0.25], outputs).tolist(),
        "w_zero_point": codes(random, outputs, w_dtype).tolist(),
        "y_scale": float(random.choice([16, 30])),
        "y_zero_point": int(codes(random, (), dtype)),
        "dtype": dtype,
        "w_dtype": w_dtype,
        "relu": bool(random.integers(2)),
        **bias[random.integers(3)],
    }


def slow_codes(sums, p):
    """Requantize sums whose axis 1 is the channel."""
    y, limits = np.zeros(sums.shape, int), np.iinfo(p["dtype"])
    for index in np.ndindex(sums.shape):
        channel = index[1]
        total = int(sums[index]) + (int(p["bias"][channel]) if "bias" in p else 0)
        real = total * rational(p["x_scale"]) * rational(p["w_scale"][channel])
        real += rational(p["float_bias"][channel]) if "float_bias" in p else 0
        steps = round((max(real, 0) if p["relu"] else real) / rational(p["y_scale"]))
        y[index] = min(max(steps + p["y_zero_point"], limits.min), limits.max)
    return y


def random_window(random):
    return {
        "stride": random.integers(1, 4, 2).tolist(),
        "padding": random.integers(0, 3, 4).tolist(),
        "dilation": random.integers(1, 3, 2).tolist(),
        "groups": int(random.integers(1, 4)),
    }


@seeded
@given(seeds)
def test_qlinear_is_the_rational_result(seed):
    random = np.random.default_rng(seed)
    n, k, outputs = random.integers(1, 7, 3)
    p = random_params(random, outputs)
    x, w = codes(random, (n, k), p["dtype"]), codes(random, (outputs, k), p["w_dtype"])
    sums = (x.astype(int) - p["x_zero_point"]) @ (w.astype(int).T - p["w_zero_point"])
    assert np.array_equal(reference.qlinear(x=x, w=w, **p), slow_codes(sums, p))


@seeded
@given(seeds)
def test_qconv2d_is_the_rational_result(seed):
    random = np.random.default_rng(seed)
    window = random_window(random)
    (down, across), (top, left, bottom, right), (tall, wide), groups = window.values()
    ins, outs, kh, kw = random.integers(1, 4, 4)
    p = random_params(random, outs * groups)
    x, w = codes(random, (2, ins * groups, 5, 6), p["dtype"]), codes(random, (outs * groups, ins, kh, kw), p["w_dtype"])
    padded = np.pad(x.astype(int) - p["x_zero_point"], [(0, 0), (0, 0), (top, bottom), (left, right)])
    rows = range(0, padded.shape[2] - (kh - 1) * tall, down)
    columns = range(0, padded.shape[3] - (kw - 1) * wide, across)
    sums = np.zeros((2, len(w), len(rows), len(columns)), int)
    for o, c, i, j in np.ndindex(w.shape):
        picked = padded[:, o // outs * ins + c][:, np.add(rows, i * tall)][:, :, np.add(columns, j * wide)]
        sums[:, o] += picked * (int(w[o, c, i, j]) - p["w_zero_point"][o])
    assert np.array_equal(reference.qconv2d(x=x, w=w, **p, **window), slow_codes(sums, p))


@seeded
@given(seeds)
def test_qconv_transpose2d_scatters_each_input(seed):
    random = np.random.default_rng(seed)
    window = random_window(random)
    (down, across), (top, left, bottom, right), (tall, wide), groups = window.values()
    extra = random.integers(0, window["stride"]).tolist()
    ins, outs, kh, kw = random.integers(1, 4, 4)
    p = random_params(random, outs * groups)
    x, w = codes(random, (1, ins * groups, 5, 6), p["dtype"]), codes(random, (ins * groups, outs, kh, kw), p["w_dtype"])
    height, width = 4 * down + (kh - 1) * tall + 1 + extra[0], 5 * across + (kw - 1) * wide + 1 + extra[1]
    sums = np.zeros((1, outs * groups, height, width), int)
    for c, o, i, j in np.ndindex(w.shape):
        channel = c // ins * outs + o
        products = (x[0, c].astype(int) - p["x_zero_point"]) * (int(w[c, o, i, j]) - p["w_zero_point"][channel])
        sums[0, channel, i * tall :: down, j * wide :: across][:5, :6] += products
    expected = slow_codes(sums[:, :, top : height - bottom, left : width - right], p)
    assert np.array_equal(reference.qconv_transpose2d(x=x, w=w, output_padding=extra, **p, **window), expected)


def test_qbatch_matmul_is_a_qlinear_for_each_pair_of_matrices():
    random = np.random.default_rng(0)
    a, b, bias = codes(random, (2, 1, 5, 7), "uint8"), codes(random, (3, 7, 4), "uint8"), [900, -5, 0, 70]
    shared = {"y_scale": 9.0, "y_zero_point": 100, "dtype": "uint8", "relu": True, "bias": bias}
    y = reference.qbatch_matmul(a=a, b=b, a_scale=0.1, a_zero_point=3, b_scale=0.3, b_zero_point=99, **shared)
    for i, j in np.ndindex(2, 3):
        operands = {"x_scale": 0.1, "x_zero_point": 3, "w_scale": 0.3, "w_zero_point": 99, "w_dtype": "uint8"}
        assert np.array_equal(y[i, j], reference.qlinear(x=a[i, 0], w=b[j].T, **operands, **shared))


def test_qmin_and_qmax_clamp():
    assert reference.qlinear(x=[[-9], [2], [9]], w=[[1]], **UNIT, qmin=0, qmax=6).tolist() == [[0], [2], [6]]


def test_a_sum_past_float32_is_exact():
    x, w = np.full((1, 3001), 127), np.full((1, 3001), 127)
    assert reference.qlinear(x=x, w=w, bias=[3 - 3001 * 127 * 127], **UNIT).tolist() == [[3]]


@pytest.mark.parametrize("seed", range(4))
def test_a_large_output_is_that_of_its_rows(seed):
    random = np.random.default_rng(seed)
    p = random_params(random, 90)
    x, w = codes(random, (1000, 3), p["dtype"]), codes(random, (90, 3), p["w_dtype"])
    parts = [reference.qlinear(x=part, w=w, **p) for part in np.split(x, 20)]
    assert np.array_equal(reference.qlinear(x=x, w=w, **p), np.concatenate(parts))


def test_changing_an_input_in_place_changes_the_answer():
    x, w = np.int8([[1, 2]]), np.int8([[3, 4]])
    assert reference.qlinear(x=x, w=w, **UNIT).tolist() == [[11]]
    x[0, 0] = 2
    assert reference.qlinear(x=x, w=w, **UNIT).tolist() == [[14]]


@pytest.mark.parametrize("piece", [1, 3000, 20000])
def test_pieces_do_not_change_a_convolution(piece, monkeypatch):
    random = np.random.default_rng(0)
    x, w, geometry = random.random((5, 4, 9, 8)), random.random((6, 2, 3, 2)), convolution.Geometry.of(groups=2)
    whole = convolution.convolve(x, w, geometry)
    monkeypatch.setattr(convolution, "PIECE_BYTES", piece)
    assert np.allclose(convolution.convolve(x, w, geometry), whole, rtol=1e-13, atol=0)


def test_a_convolution_never_holds_all_its_windows():
    x, w = np.ones((1, 8, 128, 128), np.float32), np.ones((1, 8, 11, 11), np.float32)
    tracemalloc.start()
    y = convolution.convolve(x, w, convolution.Geometry())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < y.size * w.nbytes / 10


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_pair_saturation_matches_a_scalar_loop(dtype):
    random = np.random.default_rng(1)
    x, w, shift = codes(random, (9, 7), dtype), codes(random, (5, 7), "int8"), -np.iinfo(dtype).min
    sums = np.zeros((9, 5), int)
    for n, o, k in itertools.product(range(9), range(5), range(0, 7, 2)):
        pair = (x[n, k : k + 2].astype(int) + shift) @ w[o, k : k + 2].astype(int)
        sums[n, o] += np.clip(pair, -32768, 32767) - (9 + shift) * w[o, k : k + 2].astype(int).sum()
    p = {**UNIT, "x_zero_point": 9, "w_scale": [1.0] * 5, "y_scale": 512.0, "dtype": dtype, "relu": False}
    arguments = OPS["qlinear"].bind(x=x, w=w, **p)
    y = OPS["qlinear"].expect(arguments, Rules.named("product-pairs-saturate"))["y"].value
    assert np.array_equal(y, slow_codes(sums, p))
    assert not np.array_equal(y, reference.qlinear(x=x, w=w, **p))


def test_no_mix_of_conventions_raises():
    random = np.random.default_rng(0)
    for case in built_in_cases():
        if case.op.topic == "kernels" and not case.probe:
            prepared, steps = case.prepare(), set()
            for _ in range(4):
                chosen = sorted(steps, key=lambda step: step.name)
                picks = [
                    step.conventions[random.integers(len(step.conventions))] for step in chosen if step.conventions
                ]
                rules = RecordingRules(pick for pick in picks if random.random() < 0.7)
                assert case.op.expect(prepared.arguments, rules)["y"].value.dtype == prepared.arguments["dtype"]
                steps |= rules.consulted


IMAGE, FILTER = np.ones((1, 2, 3, 3), int), np.ones((2, 2, 2, 2), int)


@pytest.mark.parametrize(
    ("op", "changes", "field"),
    [
        ("qlinear", {"x": [1, 2]}, "x"),
        ("qlinear", {"w": [[1, 2, 3]]}, "w"),
        ("qlinear", {"w": [[1, 200]]}, "w"),
        ("qlinear", {"w_scale": [1.0, 2.0]}, "w_scale"),
        ("qlinear", {"x_scale": 0.0}, "x_scale"),
        ("qlinear", {"y_zero_point": 128}, "y_zero_point"),
        ("qlinear", {"bias": [1, 2]}, "bias"),
        ("qlinear", {"bias": [1], "float_bias": [1.0]}, "float_bias"),
        ("qlinear", {"float_bias": [np.inf]}, "float_bias"),
        ("qlinear", {"relu": True, "y_zero_point": 9, "qmax": 6}, "qmax"),
        ("qlinear", {"w_dtype": "int2"}, "w_dtype"),
        ("qlinear", {"threads": 0}, "threads"),
        ("qconv2d", {"stride": 0}, "stride"),
        ("qconv2d", {"padding": [1, 2, 3]}, "padding"),
        ("qconv2d", {"groups": 2}, "w"),
        ("qconv2d", {"dilation": 3}, "w"),
        ("qconv_transpose2d", {"output_padding": 1}, "output_padding"),
        ("qconv_transpose2d", {"padding": 2}, "padding"),
    ],
)
def test_bad_arguments_name_their_field(op, changes, field):
    operands = {"x": [[1, 2]], "w": [[1, 2]]} if op == "qlinear" else {"x": IMAGE, "w": FILTER}
    with pytest.raises(InvalidArgument) as raised:
        getattr(reference, op)(**{**operands, **UNIT, **changes})
    assert raised.value.field == field
