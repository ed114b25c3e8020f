"""What a framework has is run, or is owned as a gap of its adapter. It is never blamed on the framework."""

import pytest

from support import one


@pytest.mark.parametrize(
    ("case", "target"),
    [
        ("activation/calibrated-output-tanh-uint8", "litert/reference"),
        ("activation/calibrated-output-sigmoid-int8", "litert/xnnpack"),
        ("softmax/scale-of-255", "litert/builtin"),
        ("quantize_formats/dequantize-codes-int16-zero-point", "tflite-micro"),
        ("kernels/conv-zero-points-weights-per-channel", "onnxruntime/unoptimized"),
        ("kernels/transposed-output-padding-uint8", "executorch/xnnpack"),
        ("kernels/wide-transposed-per-channel", "torch/qnnpack"),
        ("kernels/matmul-broadcast-uint8", "torch/x86"),
        ("rescale/int16-to-int8-binary", "torch/pt2e"),
        ("rescale/just-under-half-uint8-int8", "tensorflow/eager"),
        ("kernel_types/conv-pointwise-int4", "tensorflow/eager"),
    ],
)
def test_what_a_framework_has_is_run(whole_suite, case, target):
    assert one(whole_suite, case, target).verdict in ("exact", "convention")


@pytest.mark.parametrize(
    ("case", "target", "not_yet"),
    [
        ("kernel_types/conv-relu-int16", "openvino/float32", True),
        ("kernel_types/conv-relu-int16", "torch/x86", False),
        ("kernel_types/conv-pointwise-int4", "executorch/xnnpack", True),
        ("weight_only/odd-outputs-nf4", "onnxruntime/unoptimized", True),
        ("weight_only/odd-outputs-nf4", "mlx", False),
    ],
)
def test_a_gap_is_put_down_to_whoever_has_it(whole_suite, case, target, not_yet):
    result = one(whole_suite, case, target)
    assert (result.verdict, result.not_yet) == ("unsupported", not_yet)


def test_a_tensor_that_is_accepted_and_misread_is_a_finding(whole_suite):
    result = one(whole_suite, "quantize/dequantize-channels-square-axis1-uint8-zero-points", "tflite-micro")
    assert (result.verdict, result.explanation) == ("deviates", ["first-grid-for-all-channels"])
