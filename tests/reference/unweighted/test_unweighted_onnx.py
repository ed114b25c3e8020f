"""ONNX's node cases. It has no quantized form of these ops, so its integer and float cases are put on a grid."""

import importlib

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node

from qconform import reference


def cases(op):
    """Importing an op's module makes its cases, without the seconds that all the others take."""
    importlib.import_module(f"{node.__name__}.{op.lower()}")
    for case in node._NodeTestCases:
        first, *others = case.model.graph.node
        if first.op_type == op and not others:
            inputs, outputs = case.data_sets[0]
            yield {item.name: onnx.helper.get_attribute_value(item) for item in first.attribute}, inputs, outputs[0]


def codes(values, scale):
    return reference.quantize(x=values, scale=scale, zero_point=0, dtype="int8")


@pytest.mark.parametrize(("name", "op"), [("Add", reference.qadd), ("Mul", reference.qmul)])
def test_integer_arithmetic(name, op):
    plain = {f"{x}_{field}": value for x in "aby" for field, value in (("scale", 1.0), ("zero_point", 0))}
    found = [(inputs, y) for _, inputs, y in cases(name) if y.dtype in (np.int8, np.uint8)]
    assert found
    for (a, b), y in found:
        np.testing.assert_array_equal(op(a=a, b=b, dtype=y.dtype.name, **plain), y)


def test_concatenation():
    found = list(cases("Concat"))
    assert len(found) >= 12
    grids = {"x_scale": 0.5, "x_zero_point": 0, "y_scale": 0.5, "y_zero_point": 0, "dtype": "int8"}
    for attributes, inputs, y in found:
        joined = reference.qconcat(*(codes(x, 0.5) for x in inputs), **attributes, **grids)
        np.testing.assert_array_equal(joined, codes(y, 0.5))


@pytest.mark.parametrize("name", ["MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"])
def test_pooling(name):
    checked = 0
    for attributes, [x], y in cases(name):
        if x.ndim != 4 or "auto_pad" in attributes or ("dilations" in attributes and name == "AveragePool"):
            continue
        scale = float(np.abs(x).max()) / 127
        names = {"kernel_shape": "kernel", "strides": "stride", "pads": "padding", "dilations": "dilation"}
        names |= {"ceil_mode": "ceil_mode", "count_include_pad": "count_padding"}
        window = {names[key]: value for key, value in attributes.items() if key != "storage_order"}
        arguments = {"x": codes(x, scale), "x_scale": scale, "x_zero_point": 0, "dtype": "int8", **window}
        if "Max" in name:
            np.testing.assert_array_equal(reference.qmax_pool2d(**arguments), codes(y, scale))
        else:  # half a step from quantizing x, and half from rounding the mean
            np.testing.assert_allclose(reference.qavg_pool2d(**arguments) * scale, y, rtol=0, atol=scale)
        checked += 1
    assert checked >= (2 if "Global" in name else 8)


def test_resizing():
    checked = 0
    for attributes, (x, extent, *others), y in cases("Resize"):
        words = {name: value.decode() for name, value in attributes.items() if isinstance(value, bytes)}
        mode, coordinates = words.pop("mode"), words.pop("coordinate_transformation_mode", "half_pixel")
        by_factor = extent.dtype.kind == "f"
        if others or mode == "cubic" or {*attributes} & {"antialias", "axes"} or "symmetric" in coordinates:
            continue
        if by_factor and coordinates == "align_corners" and np.any(x.shape * extent % 1):
            continue  # there its cases take the size before it is rounded down, and its text the size itself
        scale = float(np.abs(x).max()) / 2**14
        result = reference.qresize(
            np.rint(x / scale),
            x_scale=scale,
            x_zero_point=0,
            dtype="int16",
            mode=mode.replace("linear", "bilinear"),
            coordinates=coordinates,
            nearest_rule=words.get("nearest_mode", "round_prefer_floor"),
            **{"factor" if by_factor else "size": extent[2:].tolist()},
        )
        np.testing.assert_allclose(result * scale, y, rtol=0, atol=scale)
        checked += 1
    assert checked >= 10


@pytest.mark.parametrize(("name", "op"), [("ReduceMean", reference.qmean), ("ReduceSum", reference.qsum)])
def test_reductions(name, op):
    found = [case for case in cases(name) if case[1][0].size and "noop_with_empty_axes" not in case[0]]
    assert len(found) >= 8
    for attributes, (x, *axes), y in found:
        along = {"axes": axes[0].tolist() or None if axes else None, "keep_dims": bool(attributes.get("keepdims", 1))}
        result = op(np.rint(x * 256), x_scale=1 / 256, x_zero_point=0, dtype="int16", **along)
        np.testing.assert_allclose(result / 256, y, rtol=0, atol=(x.size // y.size + 1) / 512)
