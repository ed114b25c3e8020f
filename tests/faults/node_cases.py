"""ONNX's node cases for its quantization operators, as checks of a plain implementation."""

import functools
import warnings

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

from faults.plain import changed
from qconform.reference.core.registry import OPS

OPERATORS = {
    "quantize": ["QuantizeLinear"],
    "dequantize": ["DequantizeLinear"],
    "qlinear": ["QLinearMatMul", "MatMulInteger"],
    "qbatch_matmul": ["QLinearMatMul", "MatMulInteger"],
    "qconv2d": ["QLinearConv", "ConvInteger"],
    "observe_minmax": ["DynamicQuantizeLinear"],
}
WINDOW = {"strides": "stride", "pads": "padding", "dilations": "dilation", "group": "groups"}


@functools.cache
def node_cases(op):
    nodes = ((case, [node.op_type for node in case.model.graph.node]) for case in _all_cases())
    return [case for case, types in nodes if len(types) == 1 and types[0] in OPERATORS[op]]


@functools.cache
def _all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def expressible(prepared):
    """Whether ONNX's operator takes the arguments of this case of ours."""
    op, given = prepared.case.op.name, prepared.arguments
    if op == "observe_minmax":
        plain = given["axis"] is None and not given["symmetric"] and not given["events"] and len(given["x"]) == 1
        return plain and (given["qmin"], given["qmax"]) == (0, 255)
    if "int" in given["dtype"] and (given["qmin"], given["qmax"]) != changed(op)(**given).type_limits():
        return False
    extras = ("relu", "channels_last", "float_bias", *(() if op == "qconv2d" else ["bias"]))
    return given.get("threads", 1) == 1 and all(given.get(name) is None or given[name] is False for name in extras)


def passes(case, op, *changes):
    """By the rule of ONNX's runner: equal shapes, and values within the case's tolerances."""
    [node], [data] = case.model.graph.node, case.data_sets
    attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    inputs, expected = ([_array(item) for item in items] for items in data)
    run = changed(op, *changes)
    if op == "observe_minmax":
        outputs = run(**OPS[op].bind(x=inputs[0][None], dtype="uint8")).outputs()
        actual, expected = [outputs["scale"][0], outputs["zero_point"][0]], expected[1:]
    elif op in ("quantize", "dequantize"):
        codes = expected[0] if op == "quantize" else inputs[0]
        actual = [run(**_quantizer(attributes, codes.dtype.name, *inputs)).outputs()["y"]]
    else:
        actual = [_kernel(run, op, node.op_type.endswith("Integer"), attributes, inputs)]
    return all(
        np.shape(ours) == theirs.shape and np.allclose(ours, theirs.astype(float), case.rtol, case.atol, equal_nan=True)
        for ours, theirs in zip(actual, expected, strict=True)
    )


def _array(item):
    return numpy_helper.to_array(item) if isinstance(item, TensorProto) else np.asarray(item)


def _quantizer(attributes, dtype, x, scale, zero_point=0):
    narrow = {"int": np.int8, "uin": np.uint8}.get(x.dtype.name[:3], np.float32)
    return {
        "x": x if x.dtype.kind in "iu" else x.astype(narrow),
        "scale": np.float32(scale),
        "zero_point": np.float32(zero_point),
        "dtype": dtype,
        "float_dtype": scale.dtype.name,
        "axis": attributes.get("axis", 1),
        "block_size": attributes.get("block_size"),
        "saturate": attributes.get("saturate", 1),
    }


def _kernel(run, op, unscaled, attributes, inputs):
    """The integer operators end at the sums, so they test the same kernel up to there."""
    if unscaled:
        x, w, x_zero_point, w_zero_point = (*inputs, 0)[:4]
        inputs = x, 1, x_zero_point, w, 1, w_zero_point, 1, 0
    x, *x_grid, w = inputs[:4]
    first, second = "ab" if op == "qbatch_matmul" else "xw"
    fields = [f"{name}_{field}" for name in (first, second, "y") for field in ("scale", "zero_point")]
    params = {field: np.squeeze(value).tolist() for field, value in zip(fields, (*x_grid, *inputs[4:]), strict=True)}
    params |= {"dtype": x.dtype.name, f"{second}_dtype": w.dtype.name}
    params |= {WINDOW[name]: value for name, value in attributes.items() if name in WINDOW}

    def call(x, w):
        kernel = run(**OPS[op].bind(x, w, **params))
        if not unscaled:
            return kernel.outputs()["y"]
        kernel.setup()
        return kernel.store(kernel.accumulate(kernel.activations(), kernel.weights()))

    if op != "qlinear":
        return call(x, w)
    return call(x, w.T) if x.ndim == 2 else np.stack([call(left, right.T) for left, right in zip(x, w, strict=True)])
