"""Resizing, reductions, differences, the integer LSTM and embeddings: their right values, and their refusals."""

import numpy as np
import pytest

from qconform import reference
from qconform.reference.core.arguments import InvalidArgument
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import Rules

PLAIN = {"x_scale": 1.0, "x_zero_point": 0, "dtype": "int8"}
PAIR = {f"{x}_{field}": value for x in "aby" for field, value in (("scale", 1.0), ("zero_point", 0))}
#: The input and output gates are open, the forget gate is shut, and the cell gate gets x and -0.1 * 127 * h.
CANCELLING = {
    "x": [[[96]]],
    "w": [[0], [0], [0], [8]],
    "r": [[0], [0], [0], [-127]],
    "bias": [512, 512, -512, 0],
    "h0": [[97]],
    "x_scale": 1 / 8,
    "x_zero_point": 0,
    "w_scale": 1 / 8,
    "r_scale": 0.1,
    "y_scale": 1 / 128,
    "y_zero_point": 0,
    "dtype": "int8",
}


def under(op, conventions, **arguments):
    return OPS[op].expect(OPS[op].bind(**arguments), Rules.named(*conventions.split()))["y"].value


def row(*codes):
    return np.reshape(codes, (1, 1, 1, -1))


def test_the_lstm_follows_a_float_one():
    random = np.random.default_rng(0)
    x, w, r = (random.integers(-127, 128, shape) for shape in ((9, 2, 5), (12, 5), (12, 3)))
    bias, w_scale = random.integers(-3000, 3000, 12), [0.003, 0.004, 0.002, 0.005]
    hidden = cell = np.zeros((2, 3))
    for step in x:
        i, o, f, g = np.split((step @ w.T + bias) * 0.02 * np.repeat(w_scale, 3) + hidden @ r.T * 0.004, 4, axis=1)
        cell = cell / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
        hidden = np.tanh(cell) / (1 + np.exp(-o))
    grids = {"x_scale": 0.02, "x_zero_point": 0, "y_scale": 2**-15, "y_zero_point": 0, "dtype": "int16"}
    result = reference.qlstm(x, w, r, bias, w_scale=w_scale, r_scale=0.004, **grids)
    np.testing.assert_allclose(result["y"][-1] / 2**15, hidden, rtol=0, atol=2e-3)
    np.testing.assert_allclose(result["c"] / 2**11, cell, rtol=0, atol=2e-3)


def test_a_tie_is_settled_exactly_where_the_weights_are_thirds():
    """The blends are 1/6, 1/2 and 5/6 of a step, and float64 holds neither weight."""
    codes = reference.qresize(row(0, 1), mode="bilinear", size=[1, 7], coordinates="align_corners", **PLAIN)
    assert codes.ravel().tolist() == [0, 0, 0, 0, 1, 1, 1]


# Each value was taken from the framework itself, by a script that does not use its adapter.
@pytest.mark.parametrize(
    ("op", "convention", "arguments", "place", "right", "wrong"),
    [
        (
            "qresize",
            "stride-in-1024ths",
            {"x": row(*[0, 100] * 160), "mode": "bilinear", "size": [1, 960], **PLAIN},
            955,
            0,
            31,
        ),
        (
            "qresize",
            "stride-raised-to-65536ths",
            {"x": row(*np.arange(720) % 100), "size": [1, 1279], **PLAIN}
            | {"mode": "nearest", "coordinates": "asymmetric", "nearest_rule": "floor"},
            707,
            97,
            98,
        ),
        (
            "qresize",
            "stride-in-1024ths blend-reads-past-the-row",
            {
                "x": [[[[10] * 17, [100] * 17]]],
                "mode": "bilinear",
                "size": [2, 513],
                "coordinates": "asymmetric",
                **PLAIN,
            },
            512,
            10,
            100,
        ),
        (
            "qresize",
            "always-nearest-to-centre",
            {"x": row(*range(5)), "size": [1, 8], **PLAIN}
            | {"mode": "nearest", "coordinates": "asymmetric", "nearest_rule": "floor"},
            3,
            1,
            2,
        ),
        (
            "qresize",
            "blend-of-stored-codes blend-truncated",
            {"x": row(0, 9), "mode": "bilinear", "size": [1, 4], **PLAIN},
            2,
            7,
            6,
        ),
        (
            "qresize",
            "blended-in-128ths",
            {"x": row(0, 255), "mode": "bilinear", "size": [1, 12], "coordinates": "align_corners", **PLAIN}
            | {"dtype": "uint8"},
            6,
            139,
            137,
        ),
        (
            "qresize",
            "one-pixel-image-scrambled",
            {"x": [[[[1]], [[2]], [[3]]]], "mode": "bilinear", "size": [1, 2], **PLAIN},
            2,
            2,
            3,
        ),
        (
            "qsub",
            "subtrahend-not-rescaled",
            {"a": [10], "b": [2], "dtype": "int8", **PAIR, "a_scale": 0.5, "b_scale": 0.5, "y_scale": 0.5},
            0,
            8,
            9,
        ),
        (
            "qsquared_difference",
            "squared-on-common-scale",
            {"a": [101], "b": [0], "dtype": "int16", **PAIR},
            0,
            10201,
            10404,
        ),
        (
            "qembedding",
            "rows-start-on-whole-bytes",
            {"ids": [1], "w": [[1, 2, 3], [4, 5, 6]], "w_scale": 1.0, "w_dtype": "int4"},
            0,
            4,
            3,
        ),
        ("qembedding", "row-scales-ignored", {"ids": [1], "w": [[1], [3]], "w_scale": [1.0, 0.5]}, 0, 1.5, 3),
        ("qlstm", "gate-parts-rounded-apart input-part-of-gate-saturates", CANCELLING, 0, 96, -93),
        ("qlstm", "gate-parts-rounded-apart both-parts-of-gate-saturate", CANCELLING, 0, 96, 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_gives_what_the_framework_does(op, convention, arguments, place, right, wrong):
    assert (under(op, "", **arguments).flat[place], under(op, convention, **arguments).flat[place]) == (right, wrong)


@pytest.mark.parametrize(
    ("op", "arguments", "field"),
    [
        ("qresize", {"x": row(1), "mode": "bilinear", **PLAIN}, "size"),
        ("qresize", {"x": row(1), "mode": "cubic", "size": 2, **PLAIN}, "mode"),
        ("qresize", {"x": row(1), "mode": "nearest", "size": 2**20, **PLAIN}, "size"),
        ("qresize", {"x": row(1), "mode": "nearest", "factor": 0.5, **PLAIN}, "factor"),
        ("qresize", {"x": row(1), "mode": "nearest", "factor": 1e30, **PLAIN}, "factor"),
        ("qresize", {"x": row(1), "mode": "nearest", "factor": 2.0, "size": 3, **PLAIN}, "size"),
        ("qresize", {"x": [1], "mode": "nearest", "size": 2, **PLAIN}, "x"),
        ("qmean", {"x": [[1]], "axes": [1, -1], **PLAIN}, "axes"),
        ("qsum", {"x": [[1]], "axes": 2, **PLAIN}, "axes"),
        ("qmean", {"x": [], **PLAIN}, "x"),
        ("qsub", {"a": [1, 2], "b": [1, 2, 3], "dtype": "int8", **PAIR}, "b"),
        ("qembedding", {"ids": [-1], "w": [[1]], "w_scale": 1.0}, "ids"),
        ("qembedding", {"ids": [0], "w": [[8]], "w_scale": 1.0, "w_dtype": "int4"}, "w"),
        ("qlstm", CANCELLING | {"cell_scale": 0.001}, "cell_scale"),
        ("qlstm", CANCELLING | {"w": [[0]]}, "w"),
        ("qlstm", CANCELLING | {"w_scale": [1.0, 1.0]}, "w_scale"),
    ],
)
def test_a_bad_argument_is_named(op, arguments, field):
    with pytest.raises(InvalidArgument) as refusal:
        getattr(reference, op)(**arguments)
    assert refusal.value.field == field
