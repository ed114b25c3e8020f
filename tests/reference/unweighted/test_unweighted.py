"""The kernels without weights, against scalar versions in rational arithmetic."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qconform import reference
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import RecordingRules, Rules
from qconform.reference.tensors.kernels.loops import Loop
from qconform.spec.loader import built_in_cases

seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)
scales = st.sampled_from([0.1, 0.3, 0.6, 0.5, 1.0, 2.0, 0.013, 0.042, 1e-30, 1e30]) | st.floats(2**-7, 4, width=32)
codes = st.integers(-128, 127)
grids = st.tuples(scales, codes)
EVERY_CODE = np.arange(-128, 128)
PLAIN = {f"{name}_{field}": value for name in "aby" for field, value in (("scale", 1.0), ("zero_point", 0))}


def real(code, scale, zero_point):
    return (int(code) - zero_point) * Fraction(float(np.float32(scale)))


def code_of(value, scale, zero_point, lowest=-128):
    return min(max(round(value / real(1, scale, 0)) + zero_point, lowest), 127)


def named(**given):
    return {
        f"{name}_{field}": grid[i] for name, grid in given.items() for i, field in enumerate(("scale", "zero_point"))
    }


@seeded
@given(grids, grids, grids, codes, st.booleans())
def test_sums_and_products_are_exact(a, b, y, other, relu):
    params = {"a": EVERY_CODE, "b": other, "dtype": "int8", "relu": relu, **named(a=a, b=b, y=y)}
    lowest, second = y[1] if relu else -128, real(other, *b)
    assert reference.qadd(**params).tolist() == [code_of(real(q, *a) + second, *y, lowest) for q in EVERY_CODE]
    assert reference.qmul(**params).tolist() == [code_of(real(q, *a) * second, *y, lowest) for q in EVERY_CODE]


def test_an_operand_too_small_for_float64_still_breaks_a_tie():
    params = {**PLAIN, "b_scale": 1e-30, "y_scale": 2.0, "dtype": "int8"}
    assert reference.qadd(a=1, b=[-1, 0, 1], **params).tolist() == [0, 0, 1]


@seeded
@given(grids, grids, grids)
def test_requantize_and_concatenation_are_exact(a, b, y):
    first, second = ([code_of(real(q, *x), *y) for q in EVERY_CODE] for x in (a, b))
    assert reference.requantize(x=EVERY_CODE, dtype="int8", **named(x=a, y=y)).tolist() == first
    both = named(x=tuple(map(list, zip(a, b, strict=True))), y=y)
    assert reference.qconcat(a=[EVERY_CODE], b=[EVERY_CODE], axis=0, dtype="int8", **both).tolist() == [first, second]


@seeded
@given(st.floats(2**-7, 4, width=32), codes, st.floats(-500, 500, width=32).filter(lambda c: abs(c) > 1e-3))
def test_a_scalar_moves_the_grid_so_that_nothing_saturates(scale, zero_point, scalar):
    params = {"x": EVERY_CODE, "scalar": scalar, "x_scale": scale, "x_zero_point": zero_point, "dtype": "int8"}
    values = (EVERY_CODE - zero_point) * scale
    for op, wanted, steps in (
        (reference.qadd_scalar, values + scalar, 0.501),
        (reference.qmul_scalar, values * scalar, 1e-4),
    ):
        result = op(**params)
        got = (result["y"].astype(int) - result["y_zero_point"]) * float(result["y_scale"])
        assert np.abs(got - wanted).max() <= steps * result["y_scale"]


@seeded
@given(grids, grids, st.data(), st.booleans(), st.booleans())
def test_pooling_is_exact(grid, y, data, ceil_mode, count_padding):
    x = np.random.default_rng(0).integers(-128, 128, (1, 1, 5, 7))
    kernel, stride = ([data.draw(st.integers(1, 4)) for _ in "hw"] for _ in "ks")
    padding = [data.draw(st.integers(0, size - 1)) for size in kernel * 2]
    spans = []
    for axis, size in enumerate(x.shape[2:]):
        end = size + padding[2 + axis]
        last = end - kernel[axis] + (stride[axis] - 1) * ceil_mode
        starts = range(-padding[axis], min(last + 1, size), stride[axis])
        spans.append([range(start, min(start + kernel[axis], end)) for start in starts])
    means, maxima = [], []
    for rows, columns in itertools.product(*spans):
        inside = [x[0, 0, i, j] for i in rows for j in columns if 0 <= i < 5 and 0 <= j < 7]
        count = len(rows) * len(columns) if count_padding else len(inside)
        means.append(code_of(sum(real(q, *grid) for q in inside) / count, *y))
        maxima.append(max(inside))
    window = {"kernel": kernel, "stride": stride, "padding": padding, "ceil_mode": ceil_mode, "dtype": "int8"}
    mean = reference.qavg_pool2d(x=x, count_padding=count_padding, **window, **named(x=grid, y=y))
    assert mean.shape == (1, 1, *map(len, spans))
    assert mean.ravel().tolist() == means
    assert reference.qmax_pool2d(x=x, **window, **named(x=grid)).ravel().tolist() == maxima


def test_each_thread_and_each_broadcast_row_has_a_tail():
    long, image = np.zeros(65600), np.zeros((1, 3, 1, 2))
    assert [Loop.over_pairs(long, long, "contiguous", threads).tail(64).sum() for threads in (1, 2)] == [0, 64]
    assert Loop.over_pairs(np.zeros((2, 5)), np.zeros(5), "contiguous", 1).tail(4).sum(axis=0).tolist() == [
        0,
        0,
        0,
        0,
        2,
    ]
    assert Loop.over_pairs(image, image, "channels_last", 1).tail(4)[0, :, 0].tolist() == [[0, 0], [0, 1], [0, 1]]


@pytest.mark.parametrize("name", ["every-sum-int8", "every-product-uint8-zero-points"])
def test_the_default_run_has_every_pair(name):
    [case] = [case for case in built_in_cases() if case.id == name]
    inputs = case.prepare().inputs
    assert len(set(zip(inputs["a"].tolist(), inputs["b"].tolist(), strict=True))) == 65536


IMAGE = {"x": np.ones((1, 1, 3, 3)), "x_scale": 1.0, "x_zero_point": 0, "dtype": "uint8"}
PAIR = {"a": [1, 2], "b": [3, 4], "dtype": "uint8", **PLAIN}
PARTS = {"a": [[1]], "b": [[2]], "axis": 0, "dtype": "uint8", **named(x=(1.0, 0), y=(1.0, 0))}


@pytest.mark.parametrize(
    ("op", "arguments", "field"),
    [
        ("qadd", {**PAIR, "b": [1, 2, 3]}, "b"),
        ("qadd", {**PAIR, "a": [-1, 2]}, "a"),
        ("qadd", {**PAIR, "b_scale": [1.0, 2.0]}, "b_scale"),
        ("qadd", {**PAIR, "layout": "channels_last"}, "layout"),
        ("qmul", {**PAIR, "threads": 0}, "threads"),
        ("qmul", {**PAIR, "y_zero_point": 256}, "y_zero_point"),
        ("qadd_scalar", {**IMAGE, "scalar": np.nan}, "scalar"),
        ("qmul_scalar", {**IMAGE, "scalar": 1e-40}, "scalar"),
        ("requantize", {**IMAGE, "y_scale": 1.0, "y_zero_point": 0, "y_dtype": "int3"}, "y_dtype"),
        ("qconcat", {**PARTS, "b": [[1, 2]]}, "b"),
        ("qconcat", {**PARTS, "d": [[1]]}, "d"),
        ("qconcat", {**PARTS, "x_scale": [1.0] * 3}, "x_scale"),
        ("qavg_pool2d", {**IMAGE, "x": [[1]]}, "x"),
        ("qavg_pool2d", {**IMAGE, "kernel": 4}, "kernel"),
        ("qmax_pool2d", {**IMAGE, "kernel": 2, "padding": 2}, "padding"),
    ],
)
def test_a_bad_argument_is_named(op, arguments, field):
    with pytest.raises(reference.InvalidArgument) as raised:
        getattr(reference, op)(**arguments)
    assert raised.value.field == field


@pytest.mark.parametrize("shape", [(1, 9, 2, 3), (0, 3), ()])
@pytest.mark.parametrize(("scale", "y_scale"), [(3e38, 1e-45), (1e-45, 3e38), (0.1, 0.6)])
def test_no_convention_raises(shape, scale, y_scale):
    x, grid, y = np.full(shape, -128), (scale, 127), (y_scale, 127)
    calls = [(op, {"a": x, "b": x, "relu": True, **named(a=grid, b=grid, y=y)}) for op in ("qadd", "qmul")]
    calls += [(op, {"x": x, **named(x=grid, y=y)}) for op in ("requantize", "qavg_pool2d")[: 1 + (len(shape) == 4)]]
    for name, given_arguments in calls:
        arguments, seen, pending = OPS[name].bind(dtype="int8", **given_arguments), set(), [[]]
        expected = OPS[name].expect(arguments, Rules())["y"].value.shape
        while pending:  # each convention, on top of those that bring its step into play
            choice = pending.pop()
            rules = RecordingRules(choice)
            assert OPS[name].expect(arguments, rules)["y"].value.shape == expected
            pending += [[*choice, item] for step in rules.consulted - seen for item in step.conventions]
            seen |= rules.consulted
