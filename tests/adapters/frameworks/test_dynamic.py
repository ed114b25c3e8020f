import pytest

from support import causes, has_vnni, one

OPS = ["dynamic_linear", "dynamic_lstm"]
RUNNING = ["torch/x86", "torch/fbgemm", "torch/onednn", "torch/qnnpack", "onnxruntime/optimized"]
RUNNING += ["onnxruntime/unoptimized", "litert/reference", "litert/builtin"]


def test_every_result_is_judged_or_declared(suite):
    results = [result for result in suite.results if result.op in OPS]
    assert {result.verdict for result in results} <= {"exact", "close", "convention", "deviates", "unsupported"}


@pytest.mark.parametrize("target", [*RUNNING, "litert/xnnpack", "tensorflow/eager"])
def test_the_input_is_really_quantized(suite, target):
    """In float, this case gives 129 and -2.5, not 128.75 and -2."""
    assert one(suite, "dynamic/rounds-its-input", target).verdict in ("exact", "close")


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("target", RUNNING)
def test_what_shares_a_range(suite, target, op):
    found = causes(suite, op, target)
    assert ("input-quantized-per-row" in found) == target.startswith("litert")
    assert ("input-quantized-once-per-sequence" in found) == (op == "dynamic_lstm" and not target.startswith("litert"))


@pytest.mark.parametrize("op", OPS)
def test_torch_engines_differ_on_the_reduced_range(suite, op):
    assert "input-reduced-to-7-bits" in causes(suite, op, "torch/fbgemm")
    assert "reduced-range-ignored" not in causes(suite, op, "torch/fbgemm")
    assert "reduced-range-ignored" in causes(suite, op, "torch/qnnpack")


def test_seven_bits_cannot_saturate(suite):
    assert one(suite, "dynamic/full-range-weights-reduced", "torch/fbgemm").verdict in ("exact", "close")


def test_eight_bits_saturate_without_vnni(suite):
    result = one(suite, "dynamic/largest-operands-full", "torch/fbgemm")
    if has_vnni(suite, "torch/fbgemm"):
        assert result.verdict in ("exact", "close")
    else:
        assert result.explanation == ["product-pairs-saturate"]
