"""The kernels without weights, on the real frameworks."""

import pytest

from support import causes, has_vnni, one

OPS = {"qadd", "qmul", "qadd_scalar", "qmul_scalar", "requantize", "qconcat", "qavg_pool2d", "qmax_pool2d"}
ATEN = ["torch/x86", "torch/fbgemm", "torch/onednn"]
LITERT = ["litert/reference", "litert/builtin", "litert/xnnpack"]
OTHERS = ["megengine", "paddle/onednn", "tensorflow/eager", "tensorflow/xla", "onnxruntime/optimized"]
TARGETS = [*ATEN, "torch/qnnpack", *LITERT, *OTHERS, "onnxruntime/unoptimized"]

# No scale, zero point or shape here is in a probe.
FRESH = """
format = 1

[settings.pairs]
plain = { dtype = "int8", a_zero_point = 0, b_zero_point = 0, y_zero_point = 0 }
shifted = { dtype = "int8", a_zero_point = 21, b_zero_point = -60, y_zero_point = 13 }
unsigned = { dtype = "uint8", a_zero_point = 77, b_zero_point = 163, y_zero_point = 131 }

[settings.singles]
plain = { dtype = "int8", x_zero_point = 0, y_zero_point = 0 }
shifted = { dtype = "int8", x_zero_point = 21, y_zero_point = -13 }
unsigned = { dtype = "uint8", x_zero_point = 77, y_zero_point = 131 }

[settings.scales]
decimal = { x_scale = 0.033, y_scale = 0.11 }
finer = { x_scale = 0.175, y_scale = 0.07 }

[[case]]
id = "sum"
op = "qadd"
params = { a_scale = 0.033, b_scale = 0.07 }
matrix = { type = "pairs", y_scale = [0.11, 0.026], layout = ["contiguous", "channels_last"] }
inputs = { a = { generator = "any_code", shape = [3, 11, 5, 13] }, b = { generator = "tying", by = "sum" } }

[[case]]
id = "product"
op = "qmul"
params = { a_scale = 0.033, b_scale = 0.7 }
matrix = { type = "pairs", y_scale = [0.4158, 0.231] }
inputs = { a = { generator = "any_code", shape = [7, 173] }, b = { generator = "tying", by = "product" } }

[[case]]
id = "plus"
op = "qadd_scalar"
params = { x_scale = 0.07, x_zero_point = 77, dtype = "uint8" }
matrix = { scalar = [1.0, 23.24, -30.3] }
inputs = { x = { generator = "any_code", shape = [3, 173] } }

[[case]]
id = "moved"
op = "requantize"
matrix = { type = "singles", scales = "scales" }
inputs = { x = { generator = "any_code", shape = [7, 173] } }

[[case]]
id = "joined"
op = "qconcat"
params = { axis = 1 }
matrix = { type = "singles", scales = "scales", layout = ["contiguous", "channels_last"] }
inputs.a = { generator = "any_code", shape = [2, 21, 5, 3] }
inputs.b = { generator = "any_code", shape = [2, 38, 5, 3] }

[[case]]
id = "mean"
op = "qavg_pool2d"
params = { x_scale = 0.033, kernel = [5, 2], stride = [2, 1] }
matrix.type.plain = { dtype = "int8", x_zero_point = 0 }
matrix.type.unsigned = { dtype = "uint8", x_zero_point = 133 }
matrix.layout = ["contiguous", "channels_last"]
inputs = { x = { generator = "any_code", shape = [2, 21, 9, 6] } }

[[case]]
id = "head"
op = "qavg_pool2d"
matrix = { type = "singles", scales = "scales" }
inputs = { x = { generator = "any_code", shape = [5, 107, 5, 2] } }
"""


@pytest.mark.parametrize("name", TARGETS)
def test_a_dialect_predicts_fresh_cases(predict, name):
    missed, differed = predict(FRESH, name)
    assert missed == {}
    assert differed > 100


def test_a_sum_on_a_tie(suite):
    assert {one(suite, "elementwise/sum-on-a-tie", target).verdict for target in ATEN} == {"exact"}
    result = one(suite, "elementwise/sum-on-a-tie", "torch/qnnpack")
    assert (result.worst.actual, result.explanation) == (1, ["ties-away-from-zero"])


def test_tensorflows_mean_is_truncated_or_rounded_by_the_cpu(suite):
    target = "tensorflow/eager"
    cause = "stored-codes-times-reciprocal-count" if has_vnni(suite, target) else "mean-of-stored-codes-truncated"
    assert causes(suite, "qavg_pool2d", target) == {cause}


def test_the_thread_count_changes_torchs_sums(suite):
    if "avx2" not in suite.targets["torch/x86"].instruction_sets:
        pytest.skip("without AVX2, ATen has no vector loop")
    results = [one(suite, f"elementwise/equal-sums-on-threads{count}", "torch/x86") for count in (1, 2)]
    assert [result.mismatches for result in results] == [0, 64]


@pytest.mark.parametrize(
    ("case", "target", "fault"),
    [
        ("pooling/padding-left-out", "torch/qnnpack", "padding-always-counted"),
        ("pooling/largest-dilated-uint8-odd-zero-point", "torch/qnnpack", "padding-repeats-border"),
        ("pooling/means-overhanging-int8", "onnxruntime/optimized", "overhang-counted"),
        ("elementwise/sums-broadcast-int8-first-operand", "paddle/onednn", "scales-swapped-in-broadcast"),
        ("elementwise/sums-magnified-int8", "litert/builtin", "int16-wraps-in-blocks-of-16"),
    ],
)
def test_a_fault_is_named(suite, case, target, fault):
    result = one(suite, case, target)
    assert result.verdict == "deviates"
    assert fault in result.explanation


def test_every_target_runs_every_case_that_it_has_and_differs_somewhere(suite):
    results = [result for result in suite.results if result.op in OPS]
    differing = [result for result in results if result.verdict in ("convention", "deviates")]
    compared = {result.target for result in results if result.is_compared}
    assert {result.target for result in differing} == compared >= set(TARGETS)
    assert not [result.case for result in results if result.verdict == "not_run"]
