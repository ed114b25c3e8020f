"""Softmax, the activation functions and layer normalization, on the real frameworks."""

from typing import get_args

import pytest

from qconform.reference.tensors.kernels.activation import FunctionName
from support import one

OPS = {"qsoftmax", "qactivation", "qlayer_norm"}
LITERT = ["litert/reference", "litert/builtin", "litert/xnnpack", "tflite-micro"]
TARGETS = [*LITERT, "onnxruntime/optimized", "torch/x86", "torch/qnnpack", "torch/pt2e", "megengine"]

# No scale, zero point or shape here is in a probe.
FRESH = """
format = 1

[[case]]
id = "bent"
op = "qactivation"
matrix.function.swish = { function = "hard_swish" }
matrix.function.leaky = { function = "leaky_relu", alpha = 0.3 }
matrix.function.elu = { function = "elu" }
matrix.scales = { halves = { x_scale = 0.07, y_scale = 0.14 }, finer = { x_scale = 0.175, y_scale = 0.07 } }
matrix.type.plain = { dtype = "int8", x_zero_point = 0, y_zero_point = 0 }
matrix.type.unsigned = { dtype = "uint8", x_zero_point = 77, y_zero_point = 31 }
inputs = { x = { generator = "any_code", shape = [7, 173] } }

[[case]]
id = "wide"
op = "qactivation"
params = { dtype = "int16", x_scale = 0.00013, x_zero_point = 0, y_scale = 3.0517578125e-5, y_zero_point = 0 }
matrix.function = ["sigmoid", "tanh", "gelu", "exp"]
inputs = { x = { generator = "any_code", shape = [7, 173] } }

[[case]]
id = "shares"
op = "qsoftmax"
params = { x_zero_point = 0 }
matrix.type.wide = { dtype = "int16", x_scale = 0.00029, y_scale = 3.0517578125e-5, y_zero_point = 0 }
matrix.type.unsigned = { dtype = "uint8", x_scale = 0.09, y_scale = 0.0031, y_zero_point = 0 }
inputs = { x = { generator = "bell_codes", shape = [70, 13] } }
"""


@pytest.mark.parametrize("name", TARGETS)
def test_a_dialect_predicts_fresh_cases(predict, name):
    missed, differed = predict(FRESH, name, exactly=False)
    assert missed == {}
    assert differed > 10


@pytest.mark.parametrize(
    ("case", "target", "cause", "due", "actual"),
    [
        ("softmax/scale-of-255", "onnxruntime/optimized", "softmax-scale-made-whole", 255, 254),
        ("softmax/long-flat-log-int8-length10000", "litert/reference", "softmax-sum-wraps", -22, 31),
        ("activation/sigmoid-of-zero", "tflite-micro", "sigmoid-in-32-bit-fixed-point", 0, -128),
        ("activation/rsqrt-int16-near-zero", "litert/builtin", "function-from-table-of-513", 6250, 22664),
        ("activation/prelu-int8-calibrated", "torch/x86", "prelu-one-on-slope-grid", 118, 51),
    ],
)
def test_a_fault_is_named(suite, case, target, cause, due, actual):
    result = one(suite, case, target)
    assert (result.verdict, result.worst.expected, result.worst.actual) == ("deviates", due, actual)
    assert cause in result.explanation


def test_every_function_runs_in_every_type(suite):
    ran = [r for r in suite.results if r.op == "qactivation" and r.verdict in ("exact", "convention")]
    for dtype in ("int8", "uint8", "int16"):
        assert {r.params["function"] for r in ran if r.params["dtype"] == dtype} == set(get_args(FunctionName))


def test_every_difference_is_explained(suite):
    differing = [r for r in suite.results if r.op in OPS and r.verdict in ("convention", "deviates")]
    assert {result.target for result in differing} >= set(TARGETS)
    assert not [(result.case, result.target) for result in differing if not result.explanation]
