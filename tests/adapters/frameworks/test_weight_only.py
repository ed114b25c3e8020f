import pytest

from support import causes, one

OP = "weight_only_matmul"


@pytest.mark.parametrize(
    ("target", "case"),
    [
        ("torch/packed", "exact-uint4-middle-offset-bfloat16"),
        ("torch/packed", "exact-int8-by-row-float16"),
        ("torch/torchao", "exact-nvfp4-float32"),
        ("onnxruntime/optimized", "block-uint4-zero-point-block_size32-in-int8"),
        ("onnxruntime/optimized", "exact-uint4-fraction-float16"),
        ("openvino/float32", "exact-mxfp4-float32"),
        ("mlx", "exact-uint3-offset-float16"),
    ],
)
def test_a_sum_that_is_exact_in_any_order_is_exact(suite, target, case):
    assert one(suite, f"weight_only/{case}", target).verdict == "exact"


def test_only_accuracy_level_4_rounds_the_activations(suite):
    found = {
        accuracy: one(suite, f"weight_only/everyday-uint4-in-{accuracy}", "onnxruntime/optimized").explanation
        for accuracy in ("float32", "float16", "bfloat16", "int8")
    }
    assert found == {"float32": [], "float16": [], "bfloat16": [], "int8": ["activations-rounded-to-int8"]}


def test_matmul_n_bits_drops_zero_points_beside_g_idx(suite):
    assert "zero-points-ignored-beside-block-index" in causes(suite, OP, "onnxruntime/optimized")


def test_torchao_overflows_float16_before_it_scales(suite):
    result = one(suite, "weight_only/outlier-int8-by-row-float16", "torch/torchao")
    assert (result.verdict, result.explanation) == ("deviates", ["sum-rounded-before-scale"])


def test_matmul_4bit_is_right_in_float32(suite):
    assert one(suite, "weight_only/fed-nf4-float32", "bitsandbytes").verdict in ("exact", "close")
