"""Resizing, reductions, differences, the integer LSTM and embeddings, on the real frameworks."""

import pytest

from support import one

# No scale, zero point or shape here is in a probe.
FRESH = """
format = 1

[settings.types]
int8 = { dtype = "int8", x_zero_point = 21 }
uint8 = { dtype = "uint8", x_zero_point = 77 }

[[case]]
id = "blend"
op = "qresize"
params = { mode = "bilinear", x_scale = 0.033, size = [33, 29], layout = "channels_last" }
matrix = { type = "types", coordinates = ["half_pixel", "align_corners"] }
inputs = { x = { generator = "any_code", shape = [2, 10, 9, 13] } }

[[case]]
id = "mean"
op = "qmean"
params = { x_scale = 0.033, axes = [1, 2], keep_dims = true }
matrix = { type = "types/int8" }
inputs = { x = { generator = "any_code", shape = [9, 2, 10, 44] } }

[[case]]
id = "lstm"
op = "qlstm"
matrix = { cell_scale = [0.00048828125, 0.000030517578125] }
inputs.x = { generator = "any_code", shape = [28, 4, 28] }
inputs.w = { generator = "integers", shape = [160, 28], low = -127, high = 127 }
inputs.r = { generator = "integers", shape = [160, 40], low = -127, high = 127 }
inputs.bias = { generator = "integers", shape = [160], low = -9000, high = 9000 }

[case.params]
dtype = "int8"
x_scale = 0.0213
x_zero_point = -128
w_scale = [0.0021, 0.0033, 0.0019, 0.0027]
r_scale = [0.0043, 0.0031, 0.0029, 0.0037]
y_scale = 0.00781
y_zero_point = -1
cell_clip = 10.0
"""


@pytest.mark.parametrize("name", ["litert/builtin", "tflite-micro", "onnxruntime/optimized", "torch/x86"])
def test_a_dialect_predicts_fresh_cases(predict, name):
    missed, differed = predict(FRESH, name)
    assert missed == {}
    assert differed > 100


@pytest.mark.parametrize(
    ("case", "target", "fault"),
    [
        ("resize/wide-row-tripled-int8", "litert/reference", "stride-in-1024ths"),
        ("resize/wide-row-tripled-int8", "tflite-micro", "stride-in-1024ths"),
        ("resize/row-blended-by-30-int8", "litert/builtin", "blend-reads-past-the-row"),
        ("resize/picked-from-a-wide-row-asymmetric-int8", "litert/builtin", "stride-raised-to-65536ths"),
        ("resize/blend-on-a-tie", "onnxruntime/optimized", "blend-truncated"),
        ("resize/blended-from-one-pixel-uint8", "torch/x86", "one-pixel-image-scrambled"),
        ("resize/picked-asymmetric-int8-up", "paddle/onednn", "always-nearest-to-centre"),
        ("difference/calibrated-int8", "paddle/onednn", "subtrahend-not-rescaled"),
        ("lstm/large-sums-int8", "litert/builtin", "input-part-of-gate-saturates"),
        ("lstm/small-cell-int8", "litert/reference", "tanh-of-fine-cell-skipped"),
        ("lstm/large-sums-int16", "tflite-micro", "both-parts-of-gate-saturate"),
        ("embedding/rows-of-int4-width7", "litert/builtin", "rows-start-on-whole-bytes"),
        ("embedding/two-rows", "tflite-micro", "row-scales-ignored"),
    ],
)
def test_a_fault_is_named(suite, case, target, fault):
    result = one(suite, case, target)
    assert result.verdict == "deviates"
    assert fault in result.explanation


def test_xnnpack_does_not_drift_along_a_wide_row(suite):
    assert one(suite, "resize/wide-row-tripled-int8", "litert/xnnpack").verdict == "exact"


@pytest.mark.parametrize("target", ["litert/builtin", "litert/xnnpack", "tflite-micro", "onnxruntime/optimized"])
def test_max_pooling_is_exact_at_the_size_of_resnet(suite, target):
    result = one(suite, "pooling/largest-of-resnet-tensorflow", target)
    assert (result.verdict, result.elements) == ("exact", 200_704)
