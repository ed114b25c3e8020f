"""What a training run does to a prepared model between its batches."""

import numpy as np

from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Expected, flag
from qconform.reference.core.rules import Step
from qconform.reference.tensors.nodes import Node


@Step
def refusal(refused: Expected, mistake: str) -> Expected:
    return refused


@refusal.convention("missing-layer-to-fuse-ignored", fault=True, advice="Check that the fused module is there.")
def _fuses_nothing(refused: Expected, mistake: str) -> Expected:
    """A list of layers to fuse that names one which the model lacks is accepted without a word."""
    return flag(False) if mistake == "fuse" else refused


@Step
def prepared_with(observer: str | None, quantized: list[Node], moves: Array) -> tuple[list[Node], Array]:
    """The layers that are fake-quantized, and the passes in which observers move, with this kind of observer."""
    return quantized, moves


@prepared_with.convention("histogram-training-is-float", fault=True, advice="Use the moving-average observer.")
def _only_observes(observer: str | None, quantized: list[Node], moves: Array) -> tuple[list[Node], Array]:
    """With the histogram observer no fake quantizers are inserted. Training runs in float, and the bare observers
    take in every stage's data."""
    return ([], np.ones_like(moves)) if observer == "histogram" else (quantized, moves)


@Step
def quantized_unfused(layers: list[Node]) -> list[Node]:
    """The layers whose weights are quantized although each ReLU is a layer of its own."""
    return layers


@quantized_unfused.convention(
    "weights-before-relu-layer-stay-float", fault=True, advice="Make the ReLU the weighted layer's own activation."
)
def _not_before_relu(layers: list[Node]) -> list[Node]:
    """A weighted layer right before a ReLU layer loses its weight quantizer along with its output's. It trains on
    float weights without a word, and only conversion quantizes them."""
    return [node for node in layers if node.batch_norm or not node.relu]


@Step
def modes_after_reload(modes: Array, reload: int) -> Array:
    """The batch norms' mode in each pass, if a checkpoint is loaded before pass `reload`."""
    return modes


@modes_after_reload.convention(
    "freezing-not-in-checkpoint", redefines=True, advice="Freeze again after loading a checkpoint."
)
def _thawed(modes: Array, reload: int) -> Array:
    """A checkpoint does not say that batch norms were frozen, so after a reload their statistics move again."""
    thawed = (np.arange(len(modes)) >= reload) & (modes == "frozen") & (modes[reload] == "frozen")
    return np.where(thawed, "train", modes)


@Step
def switch_after_reload(enabled: Array, reload: int) -> Array:
    """An observer's switch in each pass, if a checkpoint is loaded before pass `reload`."""
    return enabled


@switch_after_reload.convention(
    "switches-not-in-checkpoint", redefines=True, advice="Disable again after loading a checkpoint."
)
def _switched_on(enabled: Array, reload: int) -> Array:
    """A checkpoint does not say which observers were disabled, so after a reload they move again."""
    return np.asarray(enabled | (np.arange(len(enabled)) >= reload))


@switch_after_reload.effect
def prediction_after_reload(changed: Expected) -> Expected:
    """The output `reload_changes_outputs`, if a reloaded model with a disabled observer observes as it predicts."""
    return changed


@prediction_after_reload.of("switches-not-in-checkpoint")
def _moved_by_prediction(changed: Expected) -> Expected:
    return flag(True)


@Step
def switch_after_check(enabled: Array) -> Array:
    """An observer's switch in each pass, if the first pass is a check that it is kept out of."""
    return enabled


@switch_after_check.convention(
    "first-validation-resets-switches", fault=True, advice="Disable observers when training starts, not before."
)
def _reset(enabled: Array) -> Array:
    """After the validation that precedes training, each quantizer gets back the state that it was prepared with, not
    the one it had, so an observer that was disabled is on again."""
    return np.append(enabled[:1], np.ones_like(enabled[1:]))


@Step
def passes_without_training(chosen: Array, fitting: Array) -> Array:
    """Mark the passes that are observed, if the `chosen` ones do not include training."""
    return chosen


@passes_without_training.convention(
    "training-switch-covers-validation", fault=True, advice="Calibrate in a validation run of its own, after fitting."
)
def _nested(chosen: Array, fitting: Array) -> Array:
    """Observers that are off for training stay off for the validation between its epochs, though that stage was
    chosen."""
    return np.append(chosen[:1], (chosen & ~fitting)[1:])


@Step
def resuming(changed: Expected) -> Expected:
    """The output `reload_changes_outputs`, if a fit resumes from a checkpoint."""
    return changed


@resuming.convention(
    "resuming-resets-quantizers", fault=True, advice="Resume without the validation that precedes training."
)
def _reset_on_resuming(changed: Expected) -> Expected:
    """A fit that resumes from a checkpoint validates first, and then gives each quantizer the state that it was
    prepared with, so the checkpoint's ranges are lost."""
    return flag(True)
