"""ONNX's node cases for the weighted kernels."""

import importlib

import numpy as np
import onnx
from onnx.backend.test.case import node

from qconform import reference

WINDOW = {"strides": "stride", "pads": "padding", "dilations": "dilation", "group": "groups"}
WINDOW |= {"output_padding": "output_padding"}


def cases(op):
    """Importing an op's module makes its cases, without the seconds that all the others take."""
    importlib.import_module(f"{node.__name__}.{op.lower()}")
    found = [case for case in node._NodeTestCases if [item.op_type for item in case.model.graph.node] == [op]]
    assert found
    for case in found:
        attributes = {item.name: onnx.helper.get_attribute_value(item) for item in case.model.graph.node[0].attribute}
        yield attributes, case.data_sets[0][0], case.data_sets[0][1][0]


def window(attributes):
    return {WINDOW[name]: value for name, value in attributes.items() if name in WINDOW}


def grids(names, values):
    fields = [f"{name}_{field}" for name in names for field in ("scale", "zero_point")]
    return {field: np.squeeze(value).tolist() for field, value in zip(fields, values, strict=True)}


def revealed(op, expected, **arguments):
    """Whether the sums are `expected`. Each is cancelled in turn by the bias, which must leave exactly 0."""
    unit = {"y_scale": 1.0, "y_zero_point": 128, "dtype": "uint8"}
    channels = expected.shape[1]
    return all(
        op(bias=[-value] * channels, **unit, **arguments)[index] == 128 for index, value in np.ndenumerate(expected)
    )


def test_qlinear_matmul():
    for _, (a, a_scale, a_zero, b, *rest), y in cases("QLinearMatMul"):
        params = grids("aby", [a_scale, a_zero, *rest])
        np.testing.assert_array_equal(reference.qbatch_matmul(a=a, b=b, dtype=a.dtype.name, **params), y)
        if a.ndim == 2:
            params = grids("xwy", [a_scale, a_zero, *rest]) | {"dtype": a.dtype.name, "w_dtype": b.dtype.name}
            np.testing.assert_array_equal(reference.qlinear(x=a, w=b.T, **params), y)


def test_qlinear_conv():
    for attributes, (x, x_scale, x_zero, w, *rest), y in cases("QLinearConv"):
        params = grids("xwy", [x_scale, x_zero, *rest]) | {"dtype": x.dtype.name, "w_dtype": w.dtype.name}
        np.testing.assert_array_equal(reference.qconv2d(x=x, w=w, **params, **window(attributes)), y)


def test_matmul_integer():
    for _, (a, b, a_zero, b_zero), y in cases("MatMulInteger"):
        assert revealed(reference.qbatch_matmul, y, a=a, b=b, **grids("ab", [1.0, a_zero, 1.0, b_zero]))


def test_conv_integer():
    for attributes, (x, w, x_zero, *w_zero), y in cases("ConvInteger"):
        params = grids("xw", [1.0, x_zero, 1.0, w_zero[0] if w_zero else 0]) | window(attributes)
        assert revealed(reference.qconv2d, y, x=x, w=w, w_dtype=w.dtype.name, **params)


def test_the_geometry_of_conv_transpose():
    """ONNX has no quantized form of it, but its float cases hold whole numbers."""
    checked = 0
    for attributes, (x, w), y in cases("ConvTranspose"):
        if x.ndim == 4 and not {"auto_pad", "output_shape"} & attributes.keys():
            params = grids("xw", [1.0, 0, 1.0, 0]) | window(attributes)
            assert revealed(reference.qconv_transpose2d, y.astype(int), x=x, w=w, **params)
            checked += 1
    assert checked >= 5
