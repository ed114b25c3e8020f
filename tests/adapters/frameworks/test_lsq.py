"""What the learned quantizers of the real frameworks do, and the causes that the suite names."""

import pytest

from support import one

OPS = ("lsq", "tqt", "lsq_training", "tqt_training")


@pytest.mark.parametrize(
    ("case", "target", "verdict", "cause"),
    [
        ("lsq/just-past-the-bound", "torch/x86", "convention", "gradient-mask-after-rounding"),
        ("lsq/tie-with-odd-zero-point", "torch/x86", "convention", "backward-adds-zero-point-first"),
        ("lsq/clipped-with-negative-zero-point", "torch/pt2e", "deviates", "backward-zero-point-truncated"),
        ("lsq/special-empty", "torch/x86", "deviates", "empty-input-gradient-is-step"),
        ("lsq/on-the-bound", "paddle/qat", "convention", "end-codes-count-as-inside"),
        ("lsq/ties", "paddle/qat", "convention", "round-by-adding-half"),
        ("lsq/columns", "paddle/qat", "deviates", "channels-by-reshape"),
        ("lsq/on-the-bound", "megengine", "convention", "end-codes-count-as-inside"),
        ("lsq/tie-with-odd-zero-point", "megengine", "convention", "ties-away-from-zero"),
        ("lsq/clipped-with-zero-point", "megengine", "deviates", "step-gradient-ignores-zero-point"),
        ("lsq/special-infinite", "megengine", "deviates", "step-gradient-masked-by-product"),
        ("lsq/inside", "tensorflow/eager", "convention", "step-gradient-from-clipped-only"),
        ("lsq/on-the-bound", "tensorflow/composed", "convention", "end-codes-count-as-inside"),
        ("tqt/fractional-exponent", "megengine", "convention", "exponent-not-rounded"),
        ("tqt/last-half-step", "megengine", "convention", "gradient-mask-includes-outer-ties"),
        ("lsq_training/gradient-scale-weight", "torch/x86", "convention", "gradient-scale-counts-whole-tensor"),
        ("lsq_training/symmetric-on-unsigned-codes", "torch/x86", "deviates", "zero-point-ignored"),
        ("lsq_training/symmetric-on-unsigned-codes", "torch/pt2e", "deviates", "zero-point-ignored"),
        ("lsq_training/update-past-zero", "torch/pt2e", "deviates", "step-turns-negative"),
        ("lsq_training/gradient-scale-activation", "paddle/qat", "convention", "gradient-scale-counts-whole-tensor"),
        ("lsq_training/initial-step", "paddle/qat", "deviates", "initial-step-from-three-sigma"),
        ("lsq_training/initial-step", "paddle/qat", "deviates", "warm-up-blends-undivided-range"),
        ("lsq_training/initial-step-of-one-sided-data", "paddle/qat", "convention", "initial-step-from-range-width"),
        ("lsq_training/offset-warm-up-on-equal-batches", "paddle/qat", "deviates", "offset-warm-up-blends-step"),
        ("lsq_training/checkpoint", "paddle/qat", "deviates", "reload-restarts-warm-up"),
        ("lsq_training/constant-value3.0", "paddle/qat", "deviates", "zero-step-not-guarded"),
        ("lsq_training/dead-channel", "paddle/qat", "deviates", "zero-step-not-guarded"),
        ("lsq_training/update-past-zero", "paddle/qat", "deviates", "step-turns-negative"),
        ("lsq_training/initial-step-of-one-sided-data", "megengine", "convention", "initial-step-is-one"),
        ("lsq_training/gradient-scale-activation", "megengine", "convention", "step-gradient-not-scaled"),
        ("lsq_training/tiny-step", "megengine", "convention", "step-stored-less-1e-5"),
    ],
)
def test_a_deviation_shows_with_its_cause(suite, case, target, verdict, cause):
    result = one(suite, case, target)
    assert (result.verdict, cause in result.explanation, result.known) == (verdict, True, True), result.explanation


@pytest.mark.parametrize(
    ("case", "target", "expected", "actual"),
    [
        ("lsq/just-past-the-bound", "torch/x86", 7, -0.25),
        ("lsq/clipped-with-zero-point", "megengine", 12, 15),
        ("lsq/clipped-with-negative-zero-point", "torch/x86", 10, 9),
    ],
)
def test_the_step_gradient_is_reported(suite, case, target, expected, actual):
    worst = one(suite, case, target).worst
    assert (worst.output, worst.expected, worst.actual) == ("dscale", expected, actual)


@pytest.mark.parametrize(
    ("case", "target"),
    [
        ("lsq/offset", "paddle/qat"),
        ("lsq/learned-zero-point", "torch/x86"),
        ("lsq/random-int4", "megengine"),
        ("lsq_training/steps-conv-weight-int4", "tensorflow/composed"),
        ("lsq_training/reloaded-with-offset", "tensorflow/composed"),
        ("tqt/training-int3-reloaded", "tensorflow/composed"),
    ],
)
def test_what_is_right_passes(suite, case, target):
    assert one(suite, case, target).verdict in ("exact", "close")


def test_only_the_composed_quantizers_are_marked_as_not_native(suite):
    ran = [result for result in suite.results if result.op in OPS and result.api]
    assert {result.target for result in ran if not result.native} == {"tensorflow/composed"}
    assert not [result for result in ran if result.native and result.target == "tensorflow/composed"]


def test_every_difference_has_a_cause(suite):
    ours = [result for result in suite.results if result.op in OPS]
    assert ours
    assert not [(r.case, r.target) for r in ours if r.verdict == "deviates" and not r.explanation]
