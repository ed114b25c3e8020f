"""Folding a batch norm into the weights before it: during training, and for inference."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Expected, flag
from qconform.reference.core.rules import Step
from qconform.reference.numerics.bounded import Bounded


@Step
def training_factor(factor: Bounded) -> Bounded | None:
    """What the weights are multiplied by before they are quantized. None: nothing is folded into them."""
    return factor


@training_factor.convention("unfolded-weights-quantized", redefines=True)
def _unfolded(factor: Bounded) -> Bounded | None:
    """The raw weights are fake-quantized and the batch norm follows as a layer of its own, so training does not see
    the folded weights that inference quantizes."""
    return None


class Fold(NamedTuple):
    """How the two-pass scheme folds a deviation into the weights, and gets from there to the batch's."""

    inverse_deviation: Bounded
    correction: Bounded
    #: From the gradients of those two to that of the batch's inverse deviation.
    backward: Callable[[Bounded, Bounded], Bounded]


def _corrected(running: Bounded, batch: Bounded) -> Fold:
    return Fold(running, batch / running, lambda dfolded, dcorrection: dcorrection / running)


@Step
def two_pass_fold(previous: Bounded, updated: Bounded, batch: Bounded) -> Fold:
    """Each argument is an inverse deviation: the running one before and after this batch, and the batch's own."""
    return _corrected(previous, batch)


@two_pass_fold.convention("folded-with-updated-variance", redefines=True)
def _updated(previous: Bounded, updated: Bounded, batch: Bounded) -> Fold:
    """The weights are folded with the running variance after this batch has updated it, not before."""
    return _corrected(updated, batch)


@two_pass_fold.convention("folded-with-batch-variance", redefines=True)
def _batch(previous: Bounded, updated: Bounded, batch: Bounded) -> Fold:
    """The weights are folded with the batch's own variance, so their codes jitter from batch to batch."""
    return Fold(batch, Bounded.exact(np.ones_like(batch.value)), lambda dfolded, dcorrection: dfolded)


def _undefined_at_zero(gamma: Array) -> Array:
    return np.where(gamma == 0, np.nan, 1.0)


_AVOID_ZERO = "Start gamma at a small value, not 0, and remove pruned channels."


@Step
def unfolding_in_training(gamma: Array) -> Array:
    """What folding a factor in and dividing it out again multiplies each channel by."""
    return np.ones_like(gamma)


@unfolding_in_training.convention("zero-gamma-divides-in-training", fault=True, advice=_AVOID_ZERO)
def _divided_in_training(gamma: Array) -> Array:
    """In training, frozen or not, the folded convolution is divided by gamma / deviation. A gamma of 0 turns the
    channel, its running statistics and the gradients into NaN."""
    return _undefined_at_zero(gamma)


@Step
def unfolding_in_evaluation(gamma: Array) -> Array:
    return np.ones_like(gamma)


@unfolding_in_evaluation.convention("zero-gamma-divides-in-evaluation", fault=True, advice=_AVOID_ZERO)
def _divided_in_evaluation(gamma: Array) -> Array:
    """In evaluation the folded convolution is divided by gamma / deviation, so a gamma of 0 turns the channel into
    NaN."""
    return _undefined_at_zero(gamma)


class Fused(NamedTuple):
    w: Bounded
    bias: Bounded
    batch_norms: int


@Step
def returned_layer(folded: Fused, given: Fused) -> Fused:
    return folded


@returned_layer.convention("nothing-fused", fault=True, advice="Name the layers to fuse, and use what is returned.")
def _discarded(folded: Fused, given: Fused) -> Fused:
    """The call returns without an error, but the model keeps its batch norm and its unfolded weights."""
    return given


@Step
def mode_after_fusion(training: Expected) -> Expected:
    return training


@mode_after_fusion.convention("left-in-evaluation-mode", fault=True, advice="Switch the model back to training.")
def _left_in_evaluation(training: Expected) -> Expected:
    """A model in training mode is switched to evaluation for fusing and never back, so its batch norms stop."""
    return flag(False)


@Step
def folded_axis(shape: tuple[int, ...]) -> int:
    """The axis of the weights along which the factors run."""
    return 0


@folded_axis.convention("factor-along-inputs", fault=True, advice="Fold linear layers yourself.")
def _along_inputs(shape: tuple[int, ...]) -> int:
    """A linear layer's weights are scaled along its inputs, not its outputs, which only a square layer survives."""
    return 1 if len(shape) == 2 and shape[0] == shape[1] else 0
