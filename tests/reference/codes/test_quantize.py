"""quantize, dequantize and fake_quantize, against ONNX's node cases and against scalar rational arithmetic."""

import importlib
import math
import warnings
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node as node_cases

from qconform.reference import dequantize, fake_quantize, quantize
from qconform.reference.core.arguments import InvalidArgument
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import CONVENTIONS, RecordingRules, Rules

seeded = settings(max_examples=120)

INTEGERS = {
    "int4": (-8, 7),
    "uint4": (0, 15),
    "int8": (-128, 127),
    "uint8": (0, 255),
    "int16": (-32768, 32767),
    "uint16": (0, 65535),
}
# Significant bits, the exponent of the smallest normal number, and the largest finite one.
FLOATS = {
    "float32": (24, -126, (2 - Fraction(1, 2**23)) * 2**127),
    "float16": (11, -14, 65504),
    "bfloat16": (8, -126, (2 - Fraction(1, 2**7)) * 2**127),
    "float8_e4m3fn": (4, -6, 448),
    "float8_e4m3fnuz": (4, -7, 240),
    "float8_e5m2": (3, -14, 57344),
    "float8_e5m2fnuz": (3, -15, 57344),
}
FLOAT8 = [name for name in FLOATS if name.startswith("float8")]
REAL_TYPES = ["float32", "float16", "bfloat16"]


def onnx_cases():
    """Importing a module of cases registers them. Collecting all of ONNX's would take many seconds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in ("quantizelinear", "dequantizelinear"):
            importlib.import_module(f"{node_cases.__name__}.{name}")
    names = ("test_quantizelinear", "test_dequantizelinear")
    return [case for case in node_cases._NodeTestCases if case.name.startswith(names)]


def code_type(case):
    graph = case.model.graph
    codes = graph.output[0] if graph.node[0].op_type == "QuantizeLinear" else graph.input[0]
    return helper.tensor_dtype_to_np_dtype(codes.type.tensor_type.elem_type).name


ONNX_CASES = [case for case in onnx_cases() if code_type(case) in (*INTEGERS, *FLOAT8)]


def test_onnx_has_cases_for_these_types():
    assert len(ONNX_CASES) >= 21
    assert {code_type(case) for case in ONNX_CASES} >= {*INTEGERS, "float8_e4m3fn", "float8_e5m2"} - {"int8"}


@pytest.mark.parametrize("case", ONNX_CASES, ids=lambda case: case.name)
def test_onnx_node_case(case):
    [node] = case.model.graph.node
    attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    [(inputs, outputs)] = case.data_sets
    x, scale, *zero_point, y = (
        numpy_helper.to_array(item) if isinstance(item, TensorProto) else np.asarray(item) for item in inputs + outputs
    )
    actual = (quantize if node.op_type == "QuantizeLinear" else dequantize)(
        x=x.astype(np.float32),
        scale=scale.astype(np.float32).tolist(),
        zero_point=zero_point[0].astype(np.int32).tolist() if zero_point else 0,
        dtype=code_type(case),
        axis=attributes.get("axis", 1) if scale.ndim else None,
        block_size=attributes.get("block_size"),
        float_dtype=scale.dtype.name,
    )
    np.testing.assert_array_equal(actual.astype(np.float32), y.astype(np.float32), strict=True)


def nearest(value, dtype):
    """Round a rational to a float type, ties to even. Overflow gives an infinity."""
    if isinstance(value, float) and not math.isfinite(value):
        return value
    value, (bits, lowest, largest) = Fraction(value), FLOATS[dtype]
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    exponent -= abs(value) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, lowest) - bits + 1)
    rounded = round(value / step) * step
    return rounded if abs(rounded) <= largest else math.inf if value > 0 else -math.inf


def slow_steps(x, scale, float_dtype="float32"):
    return nearest(nearest(x, float_dtype) / nearest(scale, float_dtype), "float32")


def slow_unclipped(x, scale, zero_point, float_dtype="float32"):
    steps = slow_steps(x, scale, float_dtype)
    return steps if math.isinf(steps) else round(steps) + zero_point


def slow_value(code, scale, zero_point, float_dtype="float32"):
    product = nearest((Fraction(code) - zero_point) * nearest(scale, float_dtype), "float32")
    return float(nearest(product, float_dtype))


scales = st.floats(2.0**-14, 2.0**12, width=32) | st.sampled_from([1.0, 0.25, 0.875, 3.0])


@st.composite
def grids(draw, dtypes=tuple(INTEGERS)):
    dtype = draw(st.sampled_from(dtypes))
    qmin, qmax = INTEGERS[dtype]
    if draw(st.booleans()):
        qmin = draw(st.integers(qmin, qmax - 1))
        qmax = draw(st.integers(qmin + 1, qmax))
    zero_point = draw(st.integers(qmin, qmax))
    return {"scale": draw(scales), "zero_point": zero_point, "dtype": dtype, "qmin": qmin, "qmax": qmax}


def values(grid):
    """Any floats, and those on and beside the ties of this grid."""

    def beside(below, toward):
        tie = np.float32((below + 0.5 - grid["zero_point"]) * grid["scale"])
        return float(np.nextafter(tie, tie * np.float32(toward)))

    ties = st.builds(beside, st.integers(grid["qmin"] - 2, grid["qmax"] + 1), st.sampled_from([0, 1, 2]))
    return st.lists(ties | st.floats(width=32, allow_nan=False), min_size=1, max_size=8)


@seeded
@given(st.data(), grids(), st.sampled_from(REAL_TYPES))
def test_quantize_equals_rational_arithmetic(data, grid, float_dtype):
    x = data.draw(values(grid))
    codes = [slow_unclipped(value, grid["scale"], grid["zero_point"], float_dtype) for value in x]
    y = quantize(x=x, float_dtype=float_dtype, **grid)
    assert y.tolist() == [min(max(code, grid["qmin"]), grid["qmax"]) for code in codes]
    assert y.dtype == grid["dtype"].replace("4", "8")


@seeded
@given(st.data(), grids(), st.sampled_from(REAL_TYPES))
def test_dequantize_equals_rational_arithmetic(data, grid, float_dtype):
    x = data.draw(st.lists(st.integers(grid["qmin"], grid["qmax"]), min_size=1, max_size=8))
    expected = [slow_value(code, grid["scale"], grid["zero_point"], float_dtype) for code in x]
    assert dequantize(x=x, float_dtype=float_dtype, **grid).tolist() == expected


@seeded
@given(st.data(), grids(("int8", "uint8")))
def test_fake_quantize_equals_rational_arithmetic(data, grid):
    x = data.draw(values(grid))
    codes = [slow_unclipped(value, grid["scale"], grid["zero_point"]) for value in x]
    clipped = [min(max(code, grid["qmin"]), grid["qmax"]) for code in codes]
    out = fake_quantize(x=x, grad=[3.0] * len(x), **grid)
    assert out["y"].tolist() == [slow_value(code, grid["scale"], grid["zero_point"]) for code in clipped]
    assert out["dx"].tolist() == [3.0 * (code == kept) for code, kept in zip(codes, clipped, strict=True)]


def float8_codes(dtype):
    codes = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)
    return np.unique(codes[np.isfinite(codes)])


@pytest.mark.parametrize("saturate", [True, False])
@pytest.mark.parametrize("scale", [1.0, float(np.float32(0.7391))])
@pytest.mark.parametrize("dtype", FLOAT8)
def test_every_float8_tie_equals_rational_arithmetic(dtype, scale, saturate):
    codes, largest = float8_codes(dtype), FLOATS[dtype][2]
    ends = np.append(codes[codes >= 0], 2 * codes[-1] - codes[-2])
    ties = (ends[1:] + ends[:-1]) / 2 * np.float32(scale)
    x = np.concatenate([ties, -np.nextafter(ties, 0 * ties), np.nextafter(ties, 2 * ties), [np.inf, -3e38]], dtype="f4")
    expected = np.array([float(nearest(slow_steps(value, scale), dtype)) for value in x.tolist()])
    if saturate:
        expected = np.clip(expected, -largest, largest)
    elif dtype != "float8_e5m2":
        expected[np.isinf(expected)] = np.nan
    np.testing.assert_array_equal(quantize(x=x, scale=scale, zero_point=0, dtype=dtype, saturate=saturate), expected)


@pytest.mark.parametrize("float_dtype", REAL_TYPES)
@pytest.mark.parametrize("dtype", FLOAT8)
def test_every_float8_code_dequantizes_as_in_rational_arithmetic(dtype, float_dtype):
    codes, scale = float8_codes(dtype), float(np.float32(1.3))
    y = dequantize(x=codes, scale=scale, zero_point=0, dtype=dtype, float_dtype=float_dtype)
    assert y.tolist() == [slow_value(code, scale, 0, float_dtype) for code in codes.tolist()]


def test_nan_has_a_float8_code_but_no_integer_one():
    def expected(dtype):
        return OPS["quantize"].expect(OPS["quantize"].bind(x=[math.nan], scale=1.0, zero_point=0, dtype=dtype))["y"]

    assert np.isnan(expected("float8_e4m3fn").value).all()
    assert expected("float8_e4m3fn").unjudged is None
    assert expected("int16").unjudged.all()


@seeded
@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.data(), st.none() | st.integers(1, 6))
def test_each_element_uses_the_scale_of_its_channel_or_block(shape, data, block_size):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    counts = [shape[axis]]
    if block_size:
        counts = list(shape)
        counts[axis] = math.ceil(shape[axis] / block_size)
    scale, zero_point = random.uniform(0.1, 2, counts).astype(np.float32), random.integers(0, 16, counts)
    x = random.uniform(-8, 8, shape).astype(np.float32)
    grid = {"scale": scale.tolist(), "zero_point": zero_point.tolist(), "axis": axis, "block_size": block_size}
    codes = quantize(x=x, dtype="uint4", **grid)
    restored = dequantize(x=codes, dtype="uint4", **grid)
    for index in np.ndindex(*shape):
        place = [index[axis]]
        if block_size:
            place = list(index)
            place[axis] //= block_size
        own = float(scale[tuple(place)]), int(zero_point[tuple(place)])
        assert codes[index] == min(max(slow_unclipped(float(x[index]), *own), 0), 15)
        assert restored[index] == slow_value(int(codes[index]), *own)


@seeded
@given(st.data(), grids())
def test_quantize_is_monotonic_and_undoes_dequantize(data, grid):
    codes = quantize(x=sorted(data.draw(values(grid))), **grid)
    assert codes.tolist() == sorted(codes.tolist())
    assert quantize(x=dequantize(x=codes, **grid), **grid).tolist() == codes.tolist()


@pytest.mark.parametrize("name", ["quantize", "dequantize"])
def test_bound_arguments_bind_to_themselves(name):
    """Results and exported vectors store params with defaults filled in, and these must be valid again."""
    once = OPS[name].bind(x=[0.5], scale=0.1, zero_point=0, dtype="float8_e5m2", float_dtype="bfloat16")
    assert once["scale"] == 0.10009765625
    np.testing.assert_equal(OPS[name].bind(**once), once)


@pytest.mark.parametrize("name", ["quantize", "dequantize"])
@pytest.mark.parametrize("float_dtype", ["float32", "float16"])
@pytest.mark.parametrize("dtype", ["uint4", "uint16", "float8_e5m2"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 9)])
def test_no_convention_raises(name, float_dtype, dtype, shape):
    x = np.resize([1.0, 0.0, 8.0] if name == "dequantize" else [np.inf, np.nan, -0.3, 6e4], shape)
    blocks = {"axis": 1, "block_size": 4} if shape else {}
    arguments = OPS[name].bind(x=x, scale=1e-5, zero_point=0, dtype=dtype, float_dtype=float_dtype, **blocks)
    for convention in CONVENTIONS.values():
        assert OPS[name].expect(arguments, Rules([convention]))["y"].value.shape == shape


def test_plain_int8_consults_no_step_of_the_narrow_floats():
    rules = RecordingRules()
    OPS["quantize"].expect(OPS["quantize"].bind(x=[1.0], scale=1.0, zero_point=0, dtype="int8"), rules)
    assert rules.consulted
    assert not [step.name for step in rules.consulted if step.standard.__module__.endswith("narrow_floats")]


@pytest.mark.parametrize(
    ("function", "changes", "field"),
    [
        *(
            (function, changes, field)
            for function in (quantize, dequantize, fake_quantize)
            for changes, field in [
                ({"scale": 0.0}, "scale"),
                ({"scale": -1.0}, "scale"),
                ({"scale": math.nan}, "scale"),
                ({"scale": 1e39}, "scale"),
                ({"scale": [1.0, 2.0]}, "scale"),
                ({"scale": [1.0, 2.0], "axis": 1}, "scale"),
                ({"zero_point": 128}, "zero_point"),
                ({"zero_point": 0.5}, "zero_point"),
                ({"dtype": "int7"}, "dtype"),
                ({"qmax": 128}, "qmax"),
                ({"qmin": 5, "qmax": 5}, "qmin"),
                ({"axis": 2}, "axis"),
                ({"x": [[1], [2, 3]]}, "x"),
                ({"x": ["one"]}, "x"),
            ]
        ),
        *(
            (function, changes, field)
            for function in (quantize, dequantize)
            for changes, field in [
                ({"block_size": 2}, "block_size"),
                ({"block_size": 0, "axis": 1}, "block_size"),
                ({"block_size": 2, "axis": 1, "scale": [1.0, 2.0]}, "scale"),
                ({"block_size": 2, "axis": 1, "zero_point": [[0], [0]]}, "zero_point"),
                ({"dtype": "int4", "zero_point": 8}, "zero_point"),
                ({"dtype": "float8_e5m2", "zero_point": 1}, "zero_point"),
                ({"dtype": "float8_e5m2", "qmax": 7}, "qmax"),
                ({"float_dtype": "float64"}, "float_dtype"),
                ({"float_dtype": "float16", "scale": 1e-9}, "scale"),
                ({"float_dtype": "float16", "scale": 1e5}, "scale"),
            ]
        ),
        (quantize, {"saturate": False}, "saturate"),
        (dequantize, {"x": [0.5]}, "x"),
        (dequantize, {"x": [8], "dtype": "int4"}, "x"),
        (dequantize, {"x": [17], "dtype": "float8_e4m3fn"}, "x"),
        (dequantize, {"x": [math.inf], "dtype": "float8_e4m3fn"}, "x"),
        (fake_quantize, {"grad": [1.0]}, "grad"),
        (fake_quantize, {"dtype": "int16"}, "dtype"),
    ],
)
def test_bad_argument_is_named(function, changes, field):
    with pytest.raises(InvalidArgument) as raised:
        function(**{"x": [[1, 2, 3], [4, 5, 6]], "scale": 1.0, "zero_point": 0, "dtype": "int8", **changes})
    assert raised.value.field == field
