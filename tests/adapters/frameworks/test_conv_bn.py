import pytest

from support import causes, one

TRAINERS = ["torch/x86", "torch/pt2e", "megengine", "paddle/qat", "tensorflow/eager", "tensorflow/xla"]
ZERO_GAMMA = "zero-gamma-divides-in-training", "zero-gamma-divides-in-evaluation"
UNFOLDED = "unfolded-weights-quantized"


@pytest.mark.parametrize(
    ("case", "target", "verdict", "explanation"),
    [
        ("zero-gamma-train", "torch/x86", "deviates", [ZERO_GAMMA[0]]),
        ("zero-gamma-eval", "torch/x86", "deviates", [ZERO_GAMMA[1]]),
        ("zero-gamma-train", "megengine", "deviates", [ZERO_GAMMA[0]]),
        ("two-pass-quantized", "torch/x86", "convention", ["folded-with-updated-variance"]),
        ("two-pass-quantized", "megengine", "convention", ["folded-with-batch-variance"]),
        ("linear-frozen", "torch/x86", "deviates", ["freezing-ignored"]),
        ("every-mode", "torch/pt2e", "deviates", ["epsilon-reset-to-1e-5", "momentum-reset-to-0.9"]),
        ("linear-train-and-eval", "torch/pt2e", "deviates", ["settings-reset-by-evaluation", UNFOLDED]),
        ("one-value-a-channel", "megengine", "deviates", ["variance-of-one-value-is-nan"]),
        ("one-value-a-channel", "paddle/qat", "deviates", ["one-value-passed-through"]),
        ("running-statistics", "paddle/qat", "convention", ["biased-running-variance"]),
        ("linear-float", "tensorflow/eager", "convention", ["biased-running-variance"]),
        ("fold-dense-automatic", "paddle/ptq", "deviates", ["nothing-fused"]),
        ("fold-while-training", "paddle/ptq", "deviates", ["left-in-evaluation-mode", "nothing-fused"]),
        ("fold-linear-by-hand", "paddle/ptq", "deviates", ["factor-along-inputs"]),
    ],
)
def test_a_deviation_shows_with_its_cause(suite, case, target, verdict, explanation):
    result = one(suite, f"conv_bn/{case}", target)
    assert (result.verdict, result.explanation) == (verdict, explanation)


@pytest.mark.parametrize(
    ("case", "target"),
    [
        ("zero-gamma-two-pass", "torch/x86"),
        ("zero-gamma-eval", "megengine"),
        ("32-to-64", "torch/x86"),
        ("32-to-64", "torch/pt2e"),
        ("32-to-64", "megengine"),
        ("schedule-float", "tensorflow/eager"),
        ("fold-dense-not_automatic", "paddle/ptq"),
        ("fold-depthwise-automatic", "tensorflow/eager"),
    ],
)
def test_what_is_right_passes(suite, case, target):
    assert one(suite, f"conv_bn/{case}", target).verdict in ("exact", "close")


@pytest.mark.parametrize("target", TRAINERS)
def test_only_paddle_and_tfmot_train_convolutions_unfolded(suite, target):
    result = one(suite, "conv_bn/every-mode", target)
    assert result.elements > 0
    assert (UNFOLDED in result.explanation) == target.startswith(("paddle", "tensorflow"))


@pytest.mark.parametrize("target", ["torch/x86", "torch/pt2e", "megengine"])
def test_the_unbiased_variance_is_kept(suite, target):
    assert one(suite, "conv_bn/running-statistics", target).verdict in ("exact", "close")
    assert "biased-running-variance" not in causes(suite, "conv_bn", target)
