"""Softmax, the activation functions and layer normalization, against values worked out apart from the reference."""

import mpmath
import numpy as np
import pytest

from qconform.reference import InvalidArgument, qactivation, qlayer_norm, qsoftmax
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import Rules

UNIT = {"x_zero_point": 0, "y_scale": 1 / 256, "y_zero_point": -128, "dtype": "int8"}
PLAIN = {"x_scale": 1.0, "x_zero_point": 0, "y_scale": 1.0, "y_zero_point": 0, "dtype": "int8"}
mp = mpmath.MPContext()
mp.prec = 300


def real(scale):
    return mp.mpf(float(np.float32(scale)))


def codes(values, scale, zero_point, dtype):
    limits = np.iinfo(dtype)
    return [min(max(int(mp.nint(value / real(scale))) + zero_point, limits.min), limits.max) for value in values]


FORMULAS = {
    "sigmoid": ({}, lambda x: 1 / (1 + mp.exp(-x))),
    "tanh": ({}, mp.tanh),
    "hard_swish": ({}, lambda x: x * min(max(x + 3, 0), 6) / 6),
    "hard_sigmoid": ({}, lambda x: min(max(x + 3, 0), 6) / mp.mpf(6)),
    "hard_sigmoid of ONNX": ({"alpha": 0.2, "beta": 0.4}, lambda x: min(max(real(0.2) * x + real(0.4), 0), 1)),
    "gelu": ({}, lambda x: x * mp.ncdf(x)),
    "gelu by tanh": (
        {"approximate": "tanh"},
        lambda x: x * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3))) / 2,
    ),
    "leaky_relu": ({}, lambda x: x if x >= 0 else x * real(0.01)),
    "leaky_relu mirrored": ({"alpha": -0.3}, lambda x: x if x >= 0 else x * real(-0.3)),
    "leaky_relu flat": ({"alpha": 0}, lambda x: max(x, 0)),
    "prelu": (
        {"slope": [40], "slope_scale": 0.01, "slope_zero_point": 3},
        lambda x: x if x >= 0 else x * 37 * real(0.01),
    ),
    "elu": ({"alpha": 1.5}, lambda x: x if x >= 0 else 1.5 * mp.expm1(x)),
    "exp": ({}, mp.exp),
    "rsqrt": ({}, lambda x: 1 / mp.sqrt(x) if x else 10**9),
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize(
    ("dtype", "x_scale", "y_scale", "zero_point"),
    [("int8", 0.039, 0.026, -7), ("uint8", 0.0625, 0.125, 131), ("int16", 0.00021, 0.00014, 0)],
)
def test_an_activation_is_its_formula_rounded_once(name, dtype, x_scale, y_scale, zero_point):
    (params, formula), limits = FORMULAS[name], np.iinfo(dtype)
    x = range(zero_point if name == "rsqrt" else limits.min, limits.max + 1, 257 if dtype == "int16" else 1)
    grids = {"x_scale": x_scale, "x_zero_point": zero_point, "y_scale": y_scale, "y_zero_point": zero_point}
    due = codes([formula((code - zero_point) * real(x_scale)) for code in x], y_scale, zero_point, dtype)
    assert qactivation(x=list(x), function=name.split()[0], dtype=dtype, **grids, **params).tolist() == due


@pytest.mark.parametrize("log", [False, True])
def test_a_softmax_is_its_formula_rounded_once(log):
    x, y_scale = np.random.default_rng(0).integers(-3000, 3000, (7, 4)), 2.0**-12
    due = []
    for column in x.T.tolist():
        powers = [mp.exp(code * real(0.0013) * real(0.7)) for code in column]
        shares = [power / sum(powers) for power in powers]
        due.append(codes(map(mp.log, shares) if log else shares, y_scale, 5, "int16"))
    grids = {"x_scale": 0.0013, "x_zero_point": 9, "y_scale": y_scale, "y_zero_point": 5}
    assert qsoftmax(x=x, axis=0, beta=0.7, log=log, dtype="int16", **grids).T.tolist() == due


def test_a_layer_norm_is_its_formula_rounded_once():
    x, gamma, beta = [[[3, -90], [127, 14]]], [[1.5, -0.25], [1, 2]], [[0, 1], [-1, 0.5]]
    values = [(code - 2) * real(0.05) for code in np.ravel(x).tolist()]
    mean = sum(values) / 4
    deviation = mp.sqrt(sum((value - mean) ** 2 for value in values) / 4 + real(0.3))
    due = [(v - mean) / deviation * g + b for v, g, b in zip(values, np.ravel(gamma), np.ravel(beta), strict=True)]
    grids = {"x_scale": 0.05, "x_zero_point": 2, "y_scale": 1e-4, "y_zero_point": 0, "y_dtype": "int16"}
    y = qlayer_norm(x=x, gamma=gamma, beta=beta, axis=1, eps=0.3, dtype="int8", **grids)
    assert y.ravel().tolist() == codes(due, 1e-4, 0, "int16")


def test_a_share_near_one_saturates():
    assert qsoftmax(x=[-20, 100, 3, -90, 40], x_scale=0.25, **UNIT).tolist() == [-128, 127, -128, -128, -128]


def test_exact_ties_go_to_even():
    assert qsoftmax(x=[[4] * 2], **PLAIN).tolist() == [[0, 0]]
    assert qactivation(x=[0], function="sigmoid", **PLAIN).tolist() == [0]
    assert qactivation(x=[4, 100], function="rsqrt", **PLAIN).tolist() == [0, 0]
    assert qlayer_norm(x=[7, 7], beta=[1.5, 2.5], **PLAIN).tolist() == [2, 2]


def test_a_tie_that_only_float64_sees_is_none():
    halves = PLAIN | {"y_scale": 2.0}
    assert qactivation(x=[15, 127], function="gelu", **halves).tolist() == [7, 63]
    assert qactivation(x=[-127], function="elu", alpha=3, **halves).tolist() == [-1]
    assert qsoftmax(x=[0, 101], log=True, **halves).tolist() == [-51, 0]
    assert qsoftmax(x=[0, 100, 100], **PLAIN | {"x_scale": 9.0}).tolist() == [0, 0, 0]


def test_the_inverse_root_of_a_negative_value_is_not_judged():
    op = OPS["qactivation"]
    y = op.expect(op.bind(x=[-1, 0, 1], function="rsqrt", **PLAIN))["y"]
    assert (y.unjudged.tolist(), y.value[1:].tolist()) == ([True, False, False], [127, 1])


def test_each_slope_may_have_its_own_scale():
    y = qactivation(x=[[-8, -8], [8, 8]], slope=[1, 3], slope_scale=[0.5, 0.25], function="prelu", **PLAIN)
    assert y.tolist() == [[-4, -6], [8, 8]]


@pytest.mark.parametrize(("op", "params"), [(qsoftmax, {}), (qlayer_norm, {}), (qactivation, {"function": "gelu"})])
def test_an_empty_batch_stays_empty(op, params):
    assert op(x=np.zeros((0, 3), np.int8), **PLAIN, **params).shape == (0, 3)


# Each was read off the framework, in a script that uses no adapter.
@pytest.mark.parametrize(
    ("op", "arguments", "conventions", "first"),
    [
        (
            "qsoftmax",
            UNIT | {"x": [100, -20], "x_scale": 0.25},
            "softmax-from-raised-powers softmax-wraps-in-int8",
            -128,
        ),
        (
            "qsoftmax",
            {"x": [100, 0], "x_scale": 0.25, "y_scale": 1 / 255, "dtype": "uint8"},
            "softmax-from-raised-powers softmax-scale-made-whole",
            254,
        ),
        (
            "qsoftmax",
            {"x": [0] * 8200, "x_scale": 0.1, "log": True, "y_scale": 1 / 16, "y_zero_point": 127},
            "log-softmax-in-32-bit-fixed-point softmax-sum-wraps",
            94,
        ),
        (
            "qsoftmax",
            {"x": [30000] + [-30000] * 999, "x_scale": 0.0005, "y_scale": 2**-15, "dtype": "int16"},
            "softmax-from-tables-of-513",
            30884,
        ),
        (
            "qactivation",
            UNIT | {"x": [0], "function": "sigmoid", "x_scale": 8.0},
            "sigmoid-in-32-bit-fixed-point",
            -128,
        ),
        (
            "qactivation",
            {"x": [16], "function": "rsqrt", "x_scale": 1e-4, "y_scale": 0.004, "dtype": "int16"},
            "function-from-table-of-513",
            22664,
        ),
        (
            "qactivation",
            {"x": [4733], "function": "tanh", "x_scale": 2**-12, "y_scale": 2**-15, "dtype": "int16"},
            "sigmoid-in-16-bit-fixed-point",
            26844,
        ),
    ],
)
def test_a_convention_gives_the_frameworks_code(op, arguments, conventions, first):
    bound = OPS[op].bind(**PLAIN | arguments)
    assert OPS[op].expect(bound, Rules.named(*conventions.split()))["y"].value[0] == first
    assert OPS[op].expect(bound)["y"].value[0] != first


@pytest.mark.parametrize(
    ("op", "arguments", "field"),
    [
        (qactivation, {"function": "relu"}, "function"),
        (qactivation, {"function": "tanh", "alpha": 0.1}, "alpha"),
        (qactivation, {"function": "tanh", "approximate": "tanh"}, "approximate"),
        (qactivation, {"function": "elu", "alpha": float("nan")}, "alpha"),
        (qactivation, {"function": "prelu"}, "slope"),
        (qactivation, {"function": "prelu", "slope": [1, 2]}, "slope"),
        (qactivation, {"function": "prelu", "slope": [1, 2, 3], "slope_scale": [1, 2]}, "slope_scale"),
        (qsoftmax, {"beta": 0}, "beta"),
        (qsoftmax, {"axis": 1}, "axis"),
        (qsoftmax, {"y_dtype": "int4"}, "y_dtype"),
        (qlayer_norm, {"eps": 0}, "eps"),
        (qlayer_norm, {"gamma": [1, 2]}, "gamma"),
        (qlayer_norm, {"beta": [1, 2, float("inf")]}, "beta"),
    ],
)
def test_a_bad_argument_is_named(op, arguments, field):
    with pytest.raises(InvalidArgument, match=rf"^{field}\b"):
        op(x=[1, 2, 3], **PLAIN, **arguments)
