"""What a training run does to a prepared model between its batches."""

from qconform.reference.core.rules import Step
from qconform.reference.tensors.nodes import Node


@Step
def refuses(mistake: str) -> bool:
    return True


@refuses.convention("missing-layer-to-fuse-ignored", fault=True, advice="Check that the fused module is there.")
def _fuses_nothing(mistake: str) -> bool:
    """A list of layers to fuse that names one which the model lacks is accepted without a word."""
    return mistake != "fuse"


@Step
def fake_quantizes(observer: str | None) -> bool:
    return True


@fake_quantizes.convention("histogram-training-is-float", fault=True, advice="Use the moving-average observer.")
def _only_observes(observer: str | None) -> bool:
    """With the histogram observer no fake quantizers are inserted. Training runs in float, and the bare observers
    take in every stage's data."""
    return observer != "histogram"


@Step
def quantizes_unfused(node: Node) -> bool:
    """Whether a layer's weights are quantized although its ReLU is a layer of its own."""
    return True


@quantizes_unfused.convention(
    "weights-before-relu-layer-stay-float", fault=True, advice="Make the ReLU the weighted layer's own activation."
)
def _not_before_relu(node: Node) -> bool:
    """A weighted layer right before a ReLU layer loses its weight quantizer along with its output's. It trains on
    float weights without a word, and only conversion quantizes them."""
    return node.batch_norm or not node.relu


@Step
def checkpoint_holds_freezing() -> bool:
    return True


@checkpoint_holds_freezing.convention(
    "freezing-not-in-checkpoint", redefines=True, advice="Freeze again after loading a checkpoint."
)
def _thawed() -> bool:
    """A checkpoint does not say that batch norms were frozen, so after a reload their statistics move again."""
    return False


@Step
def checkpoint_holds_switches() -> bool:
    return True


@checkpoint_holds_switches.convention(
    "switches-not-in-checkpoint", redefines=True, advice="Disable again after loading a checkpoint."
)
def _switched_on() -> bool:
    """A checkpoint does not say which observers were disabled, so after a reload they move again."""
    return False


@Step
def check_keeps_switches() -> bool:
    return True


@check_keeps_switches.convention(
    "first-validation-resets-switches", fault=True, advice="Disable observers when training starts, not before."
)
def _reset() -> bool:
    """After the validation that precedes training, each quantizer gets back the state that it was prepared with, not
    the one it had, so an observer that was disabled is on again."""
    return False


@Step
def validation_has_its_own_switch() -> bool:
    return True


@validation_has_its_own_switch.convention(
    "training-switch-covers-validation", fault=True, advice="Calibrate in a validation run of its own, after fitting."
)
def _nested() -> bool:
    """Observers that are off for training stay off for the validation between its epochs, though that stage was
    chosen."""
    return False


@Step
def resuming_keeps_ranges() -> bool:
    return True


@resuming_keeps_ranges.convention(
    "resuming-resets-quantizers", fault=True, advice="Resume without the validation that precedes training."
)
def _reset_on_resuming() -> bool:
    """A fit that resumes from a checkpoint validates first, and then gives each quantizer the state that it was
    prepared with, so the checkpoint's ranges are lost."""
    return False
