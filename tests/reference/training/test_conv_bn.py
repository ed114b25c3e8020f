"""The conv-bn reference, checked against a plain forward pass that shares no code with it."""

import numpy as np
import pytest

from faults.plain import implementation
from qconform import reference
from qconform.reference import InvalidArgument
from qconform.reference.blocks.convolution_gradients import input_gradient, weight_gradient
from qconform.reference.core.compare import Tolerance, count_misses, misses
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import CONVENTIONS, RecordingRules, Rules
from qconform.reference.tensors.kernels.convolution import Geometry, convolve
from qconform.spec.loader import built_in_cases

OP = OPS["conv_bn"]
AXES = (0, 2, 3)
LEAVES = ("x", "w", "bias", "gamma", "beta")
WINDOW = {"stride": [2, 1], "padding": [1, 2], "dilation": [1, 2], "groups": 2}
COARSE = {"w_scale": 0.06, "bits": 4}


def case(seed, steps=1, **params):
    rng = np.random.default_rng(seed)
    inputs = {
        "x": rng.normal(0.2, 1, (steps, 2, 4, 4, 3)),
        "w": rng.normal(0, 0.3, (4, 2, 2, 3)),
        "gamma": rng.uniform(0.5, 1.5, 4) * [1, -1, 1, -1],
        "running_var": rng.uniform(0.5, 2, 4),
        "grad": rng.uniform(-1, 1, (steps, 2, 4, 3, 3)),
        **{name: rng.uniform(-1, 1, 4) for name in ("bias", "beta", "running_mean")},
    }
    return OP.bind(**inputs, **WINDOW, **params)


def slow_convolution(x, w):
    """`WINDOW`, one tap at a time."""
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (2, 2)))
    y = np.zeros((2, 4, 3, 3), x.dtype)
    for out, channel, row, column in np.ndindex(w.shape):
        taps = padded[:, out // 2 * 2 + channel, row::2, 2 * column :]
        y[:, out] += w[out, channel, row, column] * taps[:, :3, :3]
    return y


def channel(values):
    return values[:, None, None]


def forward(a, scheme, quantize):
    """Each scheme as its authors write it, in the float type of `a`."""
    x, w, gamma = a["x"][0], a["w"], a["gamma"]
    variance = a["running_var"]
    if scheme.startswith("two-pass"):
        z = slow_convolution(x, w) + channel(a["bias"])
        batch = np.sqrt(z.var(AXES) + a["eps"])
        folded = batch if scheme == "two-pass-batch" else np.sqrt(variance + a["eps"])
        y = slow_convolution(x, quantize(w * channel(gamma / folded)[..., None])) * channel(folded / batch)
        return y + channel(a["beta"] + gamma * (a["bias"] - z.mean(AXES)) / batch)
    k = np.ones_like(gamma) if scheme == "unfolded" else gamma / np.sqrt(variance + a["eps"])
    products = slow_convolution(x, quantize(w * channel(k)[..., None]))
    if scheme == "folded":
        return products + channel(a["beta"] + k * (a["bias"] - a["running_mean"]))
    z = products / channel(k) + channel(a["bias"])
    return (z - channel(z.mean(AXES))) * channel(gamma / np.sqrt(z.var(AXES) + a["eps"])) + channel(a["beta"])


class Surrogate:
    """Quantizes at the first call. From then on it is the identity plus that first error, or constant if clipped."""

    def __init__(self, scale):
        self.scale, self.first = scale, None

    def __call__(self, w):
        if self.scale is None:
            return w
        if self.first is None:
            codes = np.rint(w / self.scale)
            self.first, self.inside, self.rounded = w, np.abs(codes) <= 7, np.clip(codes, -7, 7) * self.scale
        return self.rounded + self.inside * (w - self.first)


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("quantization", [{}, COARSE], ids=["float", "quantized"])
@pytest.mark.parametrize(
    ("scheme", "params", "conventions"),
    [
        ("one-pass", {}, []),
        ("folded", {"mode": "frozen"}, []),
        ("folded", {"mode": "eval"}, []),
        ("unfolded", {}, ["unfolded-weights-quantized"]),
        ("two-pass", {"two_pass": True}, []),
        ("two-pass-batch", {"two_pass": True}, ["folded-with-batch-variance"]),
    ],
)
def test_gradients_agree_with_finite_differences(scheme, params, conventions, quantization, relu):
    arguments = case(1, relu=relu, **params, **quantization)
    outputs = OP.expect(arguments, Rules.named(*conventions))
    exact = {name: np.float64(value) if name in OP.inputs else value for name, value in arguments.items()}
    quantize = Surrogate(float(np.float32(quantization["w_scale"])) if quantization else None)

    def y(**changed):
        return np.maximum(forward(exact | changed, scheme, quantize), 0 if relu else -np.inf)

    np.testing.assert_allclose(outputs["y"].value[0], y(), atol=1e-6)
    assert not quantization or 0 < quantize.inside.mean() < 1
    rng = np.random.default_rng(0)
    for name in LEAVES * 3:
        direction = rng.normal(size=exact[name].shape)
        above, below = (y(**{name: exact[name] + step * direction}) for step in (1e-6, -1e-6))
        slope = ((above - below) * exact["grad"][0]).sum() / 2e-6
        assert (outputs[f"d{name}"].value * direction).sum() == pytest.approx(slope, abs=2e-5), name


@pytest.mark.parametrize("seed", range(20))
def test_the_backward_convolutions_are_the_adjoints_of_the_forward_one(seed):
    rng = np.random.default_rng(seed)
    groups = int(rng.integers(1, 4))
    geometry = Geometry.of(*(rng.integers(low, 4, n).tolist() for low, n in ((1, 2), (0, 4), (1, 2))), groups)
    x, w = rng.normal(size=(2, 2 * groups, 8, 7)), rng.normal(size=(3 * groups, 2, *rng.integers(1, 4, 2)))
    y = convolve(x, w, geometry)
    grad = rng.normal(size=y.shape)
    assert (input_gradient(grad, w, x.shape, geometry) * x).sum() == pytest.approx((grad * y).sum())
    assert (weight_gradient(x, grad, w.shape, geometry) * w).sum() == pytest.approx((grad * y).sum())


def in_float32(arguments):
    return implementation("conv_bn")(**arguments)


def wrong_outputs(arguments, actual, *conventions):
    expected = OP.expect(arguments, Rules.named(*conventions), actual)
    return {name for name, output in expected.items() if misses(output, actual[name], Tolerance(), None).any()}


@pytest.mark.parametrize("quantization", [{}, COARSE], ids=["float", "quantized"])
def test_a_right_float32_implementation_passes_on_every_seed(quantization):
    for seed in range(100):
        arguments = case(seed, 3, mode=["train", "train", "eval"], relu=True, **quantization)
        actual = in_float32(arguments)
        assert {values.dtype.name for values in actual.values()} == {"float32"}
        assert not wrong_outputs(arguments, actual), seed


@pytest.mark.parametrize("name", ["y", "running_mean", "running_var", "dx", "dw", "dgamma", "dbeta", "w_quantized"])
def test_an_error_of_one_part_in_two_thousand_fails(name):
    arguments = case(0, relu=True, **COARSE)
    actual = in_float32(arguments)
    assert name in wrong_outputs(arguments, actual | {name: actual[name] * np.float32(1.0005)})


def test_biased_variance_shows_in_the_running_variance_alone():
    arguments = case(0, relu=True)
    assert wrong_outputs(arguments, in_float32(arguments), "biased-running-variance") == {"running_var"}


def test_only_a_weight_near_a_tie_may_take_either_code_and_the_output_must_follow_it():
    def judge(w, code, y):
        arguments = OP.bind(x=[[[1.0]]], w=[[w]], running_var=[0.0], eps=1.0, mode="eval", w_scale=1.0)
        observed = {"w_quantized": np.float32([[[code]]]), "y": np.float32([[[y]]])}
        expected = OP.expect(arguments, observed=observed)
        return {name for name in observed if misses(expected[name], observed[name], Tolerance(), None).any()}

    assert judge(2.5, 2, 2) == judge(2.5, 3, 3) == set()
    assert judge(2.5, 3, 2) == {"y"}
    assert judge(2.49, 3, 3) == {"w_quantized", "y"}


def test_a_relu_gate_follows_the_target_only_within_the_error_of_zero():
    def dbeta(beta, y):
        arguments = OP.bind(x=[[[1.0]]], w=[[1.0]], beta=[beta], running_var=[0.0], eps=1.0, mode="eval", relu=True)
        return OP.expect(arguments, observed={"y": np.float32([[[y]]])})["dbeta"].value.item()

    assert (dbeta(-1.0, 1e-7), dbeta(-1.0, 0.0), dbeta(-1.001, 1e-7), dbeta(-0.999, 0.0)) == (1, 0, 0, 1)


def test_evaluation_is_the_folded_layer():
    arguments = case(2, mode="eval")
    folded = reference.fold_bn(**{name: arguments[name] for name in OPS["fold_bn"].inputs})
    y = slow_convolution(arguments["x"][0], folded["w"]) + channel(folded["bias"])
    np.testing.assert_allclose(reference.conv_bn(**arguments)["y"][0], y, atol=1e-5)


@pytest.mark.parametrize("two_pass", [False, True])
def test_no_convention_raises_on_a_single_value_with_zero_gamma(two_pass):
    modes = ["train", "frozen", "eval", "train"]
    arguments = OP.bind(x=np.ones((4, 1, 1)), w=[[1]], gamma=[0], mode=modes, two_pass=two_pass, relu=True, **COARSE)
    recorder = RecordingRules()
    truth = OP.expect(arguments, recorder)
    assert all(np.isfinite(output.value).all() for output in truth.values())
    for convention in CONVENTIONS.values():
        if convention.step in recorder.consulted:
            assert OP.expect(arguments, Rules([convention])).keys() == truth.keys()


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"x": np.ones((2, 4, 4, 3))}, "x"),
        ({"x": np.full((1, 2, 4, 4, 3), np.nan)}, "x"),
        ({"w": np.ones((4, 2, 2))}, "w"),
        ({"w": np.ones((4, 3, 2, 3))}, "w"),
        ({"gamma": [1, 2]}, "gamma"),
        ({"bias": [1]}, "bias"),
        ({"running_var": [1, 1, -1, 1]}, "running_var"),
        ({"grad": np.ones(3)}, "grad"),
        ({"mode": ["train", "eval"]}, "mode"),
        ({"mode": "test"}, "mode"),
        ({"momentum": 1.5}, "momentum"),
        ({"eps": 0.0}, "eps"),
        ({"bits": 1}, "bits"),
        ({"w_scale": [0.1, 0.2]}, "w_scale"),
        ({"w_scale": -1.0}, "w_scale"),
        ({"groups": 3}, "groups"),
        ({"padding": [1, 2, 0, 2]}, "padding"),
        ({"track_running_stats": False, "mode": "frozen"}, "track_running_stats"),
    ],
)
def test_bad_arguments_are_named(change, field):
    with pytest.raises(InvalidArgument) as caught:
        reference.conv_bn(**case(0) | change)
    assert caught.value.field == field


def test_a_subnormal_gamma_leaves_the_bounds_finite():
    outputs = OP.expect(case(0, **COARSE) | {"gamma": np.float32([1e-42, 1e-38, 1e-35, 0])})
    assert all(np.all(output.radius > 0) for output in outputs.values())  # one that is not finite would count as 0


def test_the_reference_accepts_its_own_outputs_at_a_tiny_gamma():
    prepared = next(case for case in built_in_cases() if case.name == "conv_bn/tiny-gamma-quantized").prepare()
    own = {name: expected.value for name, expected in prepared.truth.items()}
    judged = prepared.case.op.expect(prepared.arguments, observed=own)
    assert count_misses(judged, judged, own, Tolerance()) == 0
