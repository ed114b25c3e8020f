"""The block formats on the real libraries."""

import pytest

from qconform.results.records import SKIPPED
from qconform.spec.loader import built_in_cases
from support import frameworks_here, one

AO, ORT, CT = "torch/torchao", "onnxruntime/unoptimized", "compressed-tensors"


def quantized(suite, case, target):
    if target.partition("/")[0] not in frameworks_here():
        pytest.skip("QCONFORM_GGML is not set")
    return one(suite, f"block_quantize/{case}", target)


@pytest.mark.parametrize(
    ("case", "target", "explanation"),
    [
        ("ordinary-mxfp4-float32", AO, []),
        ("ordinary-mxfp4-float32", "mlx", ["shared-exponent-holds-peak"]),
        ("ordinary-mxfp8_e4m3-float32", CT, ["shared-exponent-of-peak-rounded-as-fp4"]),
        ("ordinary-gguf_mxfp4-bfloat16", "gguf", ["first-nearest-element"]),
        ("ordinary-uint4_offset-float32", "mlx", ["offset-at-peak-with-exact-zero"]),
        ("ties-q4_0", "gguf", []),
        ("ties-nf4", "bitsandbytes", ["block-times-reciprocal"]),
    ],
)
def test_each_library_gets_its_own_convention(suite, case, target, explanation):
    result = quantized(suite, case, target)
    assert (result.verdict, result.explanation) == ("convention" if explanation else "exact", explanation)


@pytest.mark.parametrize(
    ("case", "target", "cause"),
    [
        ("degenerate-zero-blocks-float8_e4m3fn", AO, "zero-block-becomes-nan"),
        ("method-rtn-uint4-float32", ORT, "block-range-without-zero"),
        ("search-one-sign-k_quant-uint4", ORT, "searched-range-without-zero"),
        ("exponents-below-e8m0", "mlx", "shared-exponent-wraps"),
        ("size-wide-gguf_nvfp4", "ggml", "e4m3-scale-jumps-to-largest"),
        ("limits-of-float16-low-nvfp4", CT, "tensor-scale-inverted"),
    ],
)
def test_the_harmful_ones_deviate(suite, case, target, cause):
    result = quantized(suite, case, target)
    assert (result.verdict, cause in result.explanation) == ("deviates", True)


@pytest.mark.parametrize(
    ("quantizer", "target"),
    [("q4_k", "ggml"), ("hqq-int4", AO), ("hqq-uint4_offset", ORT), ("k_quant-uint4", ORT), ("gptq-uint4", ORT)],
)
def test_a_search_keeps_to_its_bound(suite, quantizer, target):
    assert quantized(suite, f"search-{quantizer}", target).verdict in ("exact", "close")


def test_only_mxint8_has_no_target(suite):
    ran = {r.params["format"] for r in suite.results if r.op == "block_dequantize" and r.verdict not in SKIPPED}
    assert {case.params["format"] for case in built_in_cases("block_dequantize")} - ran == {"mxint8"}
