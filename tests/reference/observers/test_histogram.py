import math

import numpy as np
import pytest

from faults.plain import implementation
from qconform import reference
from qconform.reference.conventions.observers.clipping import divergences
from qconform.reference.core.compare import Tolerance, count_misses
from qconform.reference.core.registry import OPS

INT4 = {"dtype": "int8", "qmin": -8, "qmax": 7, "symmetric": True}


def stream(seed, size=500):
    return (np.random.default_rng(seed).laplace(size=(2, size)) * [[1], [1.5]]).astype(np.float32)


def missed(actual, **arguments):
    op = OPS["observe_histogram"]
    actual = {name: np.asarray(values) for name, values in actual.items()}
    truth = op.expect(op.bind(**arguments), observed=actual)
    return count_misses(truth, truth, actual, Tolerance())


def real_error(x, scale, zero_point, qmin, qmax):
    return np.mean((x - (np.clip(np.rint(x / scale) + zero_point, qmin, qmax) - zero_point) * scale) ** 2)


def slow_divergence(counts, kept, levels):
    p, q = list(counts[:kept]), []
    p[-1] += sum(counts[kept:])
    for level in range(levels):
        part = counts[level * kept // levels : (level + 1) * kept // levels]
        q += [sum(part) / np.count_nonzero(part) if count else 0 for count in part]
    return sum(a / sum(p) * math.log(a / sum(p) / (b / sum(q))) for a, b in zip(p, q, strict=True) if a)


def test_least_squares_range_is_near_the_best_by_real_quantization_error():
    x = stream(0, 5000)
    out = reference.observe_histogram(x=x, method="l2", dtype="uint8", qmin=0, qmax=15)
    best = min(real_error(x, scale, zero, 0, 15) for scale in np.arange(0.3, 1.5, 0.02) for zero in range(5, 11))
    assert real_error(x, out["scale"][-1], out["zero_point"][-1], 0, 15) < 1.03 * best


@pytest.mark.parametrize("method", ["l2", "percentile", "kl"])
def test_the_order_of_batches_does_not_matter(method):
    one, other = (
        reference.observe_histogram(x=x, method=method, bins=64, **INT4) for x in (stream(1), stream(1)[::-1])
    )
    assert all((one[name][-1] == other[name][-1]).all() for name in one)


def test_values_that_are_not_finite_are_left_out():
    out, clean = (
        reference.observe_histogram(x=[x], method="l2", bins=8, **INT4) for x in ([-1, np.nan, 2, np.inf], [-1, 2])
    )
    assert all((out[name] == clean[name]).all() for name in out)


def test_percentile_is_within_half_a_bin_of_the_order_statistic():
    x = stream(2)
    out = reference.observe_histogram(x=x, method="percentile", percentile=99, **INT4)
    assert abs(7 * out["scale"][-1] - np.sort(np.abs(x).ravel())[989]) <= 0.501 * np.abs(x).max() / 2048


def test_divergences_agree_with_the_definition():
    counts = np.histogram(np.abs(stream(3)), 64)[0]
    kept = np.array([bins for bins in range(8, 65) if counts[bins - 1]])
    slow = [slow_divergence(counts.tolist(), bins, 8) for bins in kept]
    assert divergences(np.append(0.0, np.cumsum(counts)), kept, 8, True) == pytest.approx(slow, abs=1e-12)


def test_right_observers_pass_on_100_seeds():
    for seed in range(100):
        x = stream(seed)
        for params in ({"method": "percentile", "percentile": 90}, {"method": "kl"}):
            arguments = OPS["observe_histogram"].bind(x=x, bins=32, **params, **INT4)
            assert missed(implementation("observe_histogram")(**arguments), **arguments) == 0
        best = [min(np.arange(0.2, 2, 0.04), key=lambda s, n=n: real_error(x[:n], s, 0, -8, 7)) for n in (1, 2)]
        assert missed({"scale": best, "zero_point": [0, 0]}, x=x, method="l2", **INT4) == 0


@pytest.mark.parametrize("method", ["l2", "percentile", "kl"])
@pytest.mark.parametrize("output", ["max", "cumulative", "scale", "forward_scale"])
def test_a_wrong_output_fails(method, output):
    arguments = {"x": stream(4), "method": method, "bins": 256, **INT4}
    right = reference.observe_histogram(**arguments)
    assert missed(right, **arguments) == 0
    wrong = {output: right[output] * 1.5} | ({"forward_scale": right["scale"] * 1.5} if output == "scale" else {})
    assert missed(right | wrong, **arguments) > 0


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("method", {"method": "mse"}),
        ("symmetric", {"symmetric": False}),
        ("bins", {"bins": 7}),
        ("bins", {"bins": 10**9}),
        ("percentile", {"percentile": 0}),
    ],
)
def test_bad_arguments_name_their_field(field, change):
    with pytest.raises(reference.InvalidArgument) as caught:
        reference.observe_histogram(**{"x": [[1, 2]], "method": "kl", **INT4, **change})
    assert caught.value.field == field
