"""What the real frameworks do in quantize, dequantize and fake_quantize."""

import pytest

from support import causes, one

OPS = ("quantize", "dequantize", "fake_quantize")


def results_of(suite, target):
    return [r for r in suite.results if r.op in OPS and r.target == target and r.verdict != "unsupported"]


@pytest.mark.parametrize("target", ["onnxruntime/optimized", "onnxruntime/unoptimized"])
def test_onnx_runtime_is_exact_but_for_one_float8_overflow(suite, target):
    results = results_of(suite, target)
    assert len(results) > 400
    others = {r.case: r.explanation for r in results if r.verdict != "exact"}
    assert others == {"quantize_formats/float8-ties-unsaturated-e5m2": ["float8-rounds-up-to-nan"]}


def test_litert_resolvers_round_ties_differently(suite):
    case = "quantize/vector-int8-length9"
    assert "ties-away-from-zero" in one(suite, case, "litert/reference").explanation
    assert one(suite, case, "litert/xnnpack").verdict == "exact"
    assert "tail-of-8-ties-away" in causes(suite, "quantize", "litert/builtin")


def test_xnnpack_does_not_answer_for_what_it_declines(suite):
    assert one(suite, "quantize/channels-axis0-int8", "litert/xnnpack").verdict == "unsupported"
    assert one(suite, "quantize/channels-axis0-int8", "litert/builtin").verdict == "convention"


def test_runtimes_show_the_gradient_as_unchecked(suite):
    for target in ("litert/reference", "litert/xnnpack", "onnxruntime/optimized"):
        assert list(one(suite, "fake_quantize/random-int8", target).unchecked) == ["dx"]


def test_every_xla_fake_quantizer_is_explained(suite):
    differing = [r for r in results_of(suite, "tensorflow/xla") if r.op == "fake_quantize" and r.mismatches]
    assert len(differing) > 100
    assert {r.verdict for r in differing} == {"convention"}


@pytest.mark.parametrize(
    ("case", "target", "cause", "expected", "actual"),
    [
        ("float8-fractions", "torch/pt2e", "rounded-to-integer-before-float8", 0.3125, 0),
        ("int16-from-float16-saturates", "torch/torchao", "codes-held-in-half-precision-wrap", 32767, -32768),
        ("int16-from-float16-saturates", "paddle/ptq", "codes-held-in-half-precision", 32767, 32768),
    ],
)
def test_fault_in_a_narrow_format(suite, case, target, cause, expected, actual):
    result = one(suite, f"quantize_formats/{case}", target)
    assert (result.verdict, result.explanation) == ("deviates", [cause])
    assert (result.worst.expected, result.worst.actual) == (expected, actual)


def test_torchao_float8_is_exact(suite):
    float8 = [r for r in results_of(suite, "torch/torchao") if r.params["dtype"].startswith("float8")]
    assert len({r.params["dtype"] for r in float8}) == 4
    assert {r.verdict for r in float8} == {"exact"}
