import pytest

from support import one

OPS = {"observe_minmax", "observe_ema", "observe_histogram", "observe_passive", "observe_sync"}


@pytest.mark.parametrize(
    ("case", "target", "cause"),
    [
        ("observers/minmax-in-evaluation", "torch/x86", "observes-in-evaluation-mode"),
        ("observers/ema-growing-symmetric-int8-momentum0.9", "torch/fused", "reported-parameters-differ-from-forward"),
        ("observers/ema-of-positive-symmetric-int8", "torch/fused", "one-sided-range-turns-affine"),
        ("observers/minmax-disabled-across-modes", "megengine", "training-mode-enables-observer"),
        ("observers/minmax-of-nan-uint8", "megengine", "nan-erases-minimum"),
        ("observers/minmax-growing-symmetric-int8", "paddle/ptq", "parameters-frozen-at-first-read"),
        ("observers/minmax-reloaded", "paddle/ptq", "state-lost-on-reload"),
        ("observers/latest-in-groups-group_size64", "paddle/ptq", "group-size-fixed-at-128"),
        ("observers/latest-after-zeros", "paddle/qat", "stored-range-sticks"),
        ("observers/ema-worked", "paddle/qat", "average-starts-with-phantom-batch"),
        ("observers/ema-worked", "tensorflow/eager", "average-starts-at-six"),
        ("observers/ema-disabled", "tensorflow/eager", "disabling-ignored"),
        ("observers/minmax-growing-per-channel-uint8", "tensorflow/eager", "channel-axis-ignored"),
        ("histogram/l2-uint4", "torch/x86", "range-search-assumes-256-levels"),
        ("histogram/l2-disabled", "megengine", "disabling-ignored"),
        ("histogram/constant-percentile", "paddle/ptq", "percentile-one-bin-low"),
        ("histogram/constant-kl", "paddle/ptq", "divergence-search-always-clips"),
        ("passive/given-uint4", "tensorflow/eager", "bit-width-ignored"),
        ("passive/set-reloaded", "megengine", "state-lost-on-reload"),
        ("sync/two-ranks-minmax-uint8", "torch/x86", "ranks-overwritten-by-first"),
        ("sync/two-ranks-ema-in-evaluation", "paddle/qat", "ranks-joined-only-in-evaluation"),
        ("sync/two-ranks-minmax-uint8", "tensorflow/eager", "ranks-not-synchronized"),
        ("sync/two-ranks-minmax-uint8", "tensorflow/xla", "ranks-not-synchronized"),
        ("sync/two-ranks-ema-uint8", "tensorflow/eager", "extremes-averaged-over-ranks"),
        ("sync/one-rank-minmax-disabled", "megengine", "disabling-ignored"),
    ],
)
def test_deviation_is_named(suite, case, target, cause):
    assert cause in one(suite, case, target).explanation


@pytest.mark.parametrize(
    ("case", "target"),
    [
        ("observers/minmax-worked", "torch/x86"),
        ("histogram/l2-of-default-bins-uint8", "torch/x86"),
        ("histogram/l2-of-default-bins-uint8", "megengine"),
        ("histogram/l2-reloaded", "torch/x86"),
        ("passive/set-reloaded", "torch/pt2e"),
        ("passive/set-for-each-batch", "megengine"),
        ("sync/one-rank-ema-disabled", "megengine"),
    ],
)
def test_what_is_right_passes(suite, case, target):
    assert one(suite, case, target).verdict in ("exact", "close")


def test_two_ranks_of_megengine_are_not_run_without_gpus(suite):
    result = one(suite, "sync/worked", "megengine")
    assert result.verdict == "not_run"
    assert "2 GPUs" in result.message


def test_every_difference_has_a_cause(suite):
    differing = [result for result in suite.results if result.op in OPS and result.verdict == "deviates"]
    assert differing
    assert [(result.case, result.target) for result in differing if not result.explanation] == []
