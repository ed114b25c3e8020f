"""The weighted kernels with other types and sizes, on TFLite Micro and PT2E, and ONNX Runtime's calibrators."""

import pytest

from support import causes, one


@pytest.mark.parametrize("target", ["litert/reference", "litert/builtin", "tflite-micro"])
def test_a_64_bit_bias_reaches_the_sum(suite, target):
    assert one(suite, "kernel_types/int16-bias-past-32-bits", target).verdict == "exact"
    assert one(suite, "kernel_types/int4-both-ends", target).verdict == "exact"


def test_micro_cuts_the_multiplier_of_a_wide_sum(suite):
    result = one(suite, "kernel_types/int16-third", "tflite-micro")
    assert (result.explanation, abs(result.worst.actual)) == (["wide-multiplier-cut-to-15-bits"], 20000)
    assert one(suite, "kernel_types/int16-third", "litert/reference").verdict == "exact"


def test_litert_never_unpacks_depthwise_nibbles_beside_int16(suite):
    result = one(suite, "kernel_types/depthwise-int16-by-int4", "litert/reference")
    assert (result.verdict, result.explanation) == ("deviates", ["packed-weights-read-as-int8"])


@pytest.mark.parametrize("target", ["torch/x86", "torch/pt2e", "onnxruntime/optimized", "litert/xnnpack"])
@pytest.mark.parametrize("case", ["transformer-output-uint8", "conv-resnet-per-channel"])
def test_layers_of_real_size_are_exact_away_from_ties(suite, case, target):
    result = one(suite, f"sized_kernels/{case}", target)
    assert (result.verdict, result.elements >= 100_000) == ("exact", True)


@pytest.mark.parametrize(
    ("target", "op", "cause"),
    [
        ("tflite-micro", "qlinear", "fixed-point-rounded-twice"),
        ("torch/pt2e", "qconv2d", "requantized-through-float32"),
        ("torch/pt2e", "dynamic_linear", "scale-at-least-1-in-4096"),
        ("onnxruntime/unoptimized", "qgemm", "alpha-folded-into-scale"),
        ("onnxruntime/unoptimized", "observe_ema", "average-is-plain-mean"),
        ("onnxruntime/unoptimized", "observe_histogram", "divergence-of-signed-values"),
        ("tensorflow/eager", "integer_matmul", "matrix-sums-in-float32"),
    ],
)
def test_causes_are_found(suite, target, op, cause):
    assert cause in causes(suite, op, target)
