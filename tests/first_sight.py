"""The parts of the suite whose known deviations were recorded on a CPU with AVX2 alone.

With AVX-512, VNNI or AMX the frameworks choose other kernels for them, which no run has shown yet. On such a CPU
they are held to what is due of an unknown engine. Once their findings there are recorded, take them off these lists.
"""

from fnmatch import fnmatchcase

from qconform.targets import host

IS_OTHER_CPU = bool({"avx512f", "avx_vnni"}.intersection(host.cpu()[1]))
TEST_FILES = {
    f"test_{name}.py" for name in ("blocks", "engines", "functions", "kernel_variants", "shapes", "weight_only")
}
_FRAMEWORKS = {"tflite-micro", "openvino", "executorch", "gguf", "ggml", "compressed-tensors", "mlx", "bitsandbytes"}
_SPECS = {
    *("activation", "softmax", "layer_norm", "difference", "embedding", "lstm", "reduction", "resize", "gemm", "sums"),
    *("kernel_types", "sized_kernels", "block_quantize", "block_dequantize", "weight_only"),
}
_CASES = ("*/conv-inexact-reciprocal-of-weights*", "pooling/means-overhanging-unpadded*", "pooling/largest-[ow][fi]*")
_ON_PT2E = {
    *("qlinear", "qconv2d", "qconv_transpose2d", "qbatch_matmul", "dynamic_linear", "dynamic_lstm"),
    *("qadd", "qmul", "qadd_scalar", "qmul_scalar", "qconcat", "requantize", "qavg_pool2d", "qmax_pool2d"),
}


def is_first_sight(result):
    spec = result.case.partition("/")[0]
    return IS_OTHER_CPU and (
        result.framework in _FRAMEWORKS
        or spec in _SPECS
        or any(fnmatchcase(result.case, pattern) for pattern in _CASES)
        or (result.target == "torch/pt2e" and result.op in _ON_PT2E)
        or (result.framework == "torch" and result.op == "qbatch_matmul")
    )
