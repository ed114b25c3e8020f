"""The life of a learned scale: how it starts, warms up, is stored, and survives a checkpoint."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qconform.reference.conventions.codes.scale_limits import scale_floor
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected, flag
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.bounded import Bounded
from qconform.reference.numerics.floats import gamma
from qconform.reference.tensors.grid import HIGHEST_FLOOR

_PADDING = f32(1e-5)


@Step
def exponent(log2_scale: Array) -> Array:
    return np.asarray(np.ceil(log2_scale))


@exponent.convention("exponent-not-rounded", redefines=True)
def _fractional(log2_scale: Array) -> Array:
    """The learned exponent is used as it is, not rounded up, so the scale is no power of two and cannot be
    applied as a shift."""
    return log2_scale


@dataclass(frozen=True)
class Setup:
    qmin: int
    qmax: int
    #: The old value's share in each warm-up update.
    momentum: float
    has_offset: bool

    @property
    def steps(self) -> int:
        return self.qmax - self.qmin

    def blend(self, old: Array, new: Bounded) -> Bounded:
        value = self.momentum * old + (1 - self.momentum) * new.value
        return Bounded(value, (1 - self.momentum) * new.error + gamma(6) * (np.abs(old) + np.abs(new.value)))


@Step
def scale_estimate(rows: Array, setup: Setup, rules: Rules) -> Bounded:
    """The scale that one batch suggests. `rows` is float64, with one row a channel."""
    if setup.has_offset:
        return _from_width(rows, setup, rules)
    value = 2 * np.abs(rows).mean(axis=1) / math.sqrt(setup.qmax)
    return Bounded(value, gamma(min(rows.shape[1], 2**23) + 4) * value)


@scale_estimate.convention("initial-step-from-range-width", redefines=True)
def _from_width(rows: Array, setup: Setup, rules: Rules) -> Bounded:
    """The scale starts at (max - min) / steps, not at 2 mean|x| / sqrt(qmax). Without an offset the grid does not
    move to the data, so a signed one clips the upper half of data that starts at 0."""
    value = (rows.max(axis=1) - rows.min(axis=1)) / setup.steps
    return Bounded(value, gamma(4) * value)


@scale_estimate.convention("initial-step-from-largest-magnitude", redefines=True)
def _from_magnitude(rows: Array, setup: Setup, rules: Rules) -> Bounded:
    """The scale starts where a symmetric observer puts it, max|x| over half the steps, not at
    2 mean|x| / sqrt(qmax)."""
    value = rules[scale_floor](np.abs(rows).max(axis=1) / (setup.steps / 2))[0]
    return Bounded(value, gamma(4) * value)


@scale_estimate.convention("initial-step-from-three-sigma", redefines=True)
def _from_sigma(rows: Array, setup: Setup, rules: Rules) -> Bounded:
    """The scale starts at (|mean| + 3 std) / steps, not at 2 mean|x| / sqrt(qmax). A signed grid has half of its
    steps on each side, so it clips at about 1.5 std."""
    count, mean = rows.shape[1], rows.mean(axis=1)
    deviation = np.sqrt(np.square(rows - mean[:, None]).sum(axis=1) / max(count - 1, 1))
    value = (np.abs(mean) + 3 * deviation) / setup.steps
    return Bounded(value, gamma(min(count, 2**23) + 8) * (value + 6 * np.abs(rows).mean(axis=1) / setup.steps))


@scale_estimate.convention("initial-step-is-one", redefines=True)
def _constant(rows: Array, setup: Setup, rules: Rules) -> Bounded:
    """The scale starts at 1 + 1e-5, whatever the data."""
    return Bounded(np.full(len(rows), f64(f32(1) + _PADDING)), np.zeros(len(rows)))


@Step
def scale_warm_up(old: Array, seen: Array, setup: Setup, rules: Rules) -> Bounded:
    """The scale after a later batch of the warm-up. `seen` holds its batches so far."""
    return setup.blend(old, rules[scale_estimate](seen[-1], setup, rules))


@scale_warm_up.convention("warm-up-averages-extremes", redefines=True)
def _average_extremes(old: Array, seen: Array, setup: Setup, rules: Rules) -> Bounded:
    """The warm-up averages the minimum and the maximum apart and derives the scale from them, where the standard
    averages each batch's scale."""
    extremes = np.stack([seen.min(axis=2), seen.max(axis=2)], axis=2)
    average = extremes[0]
    for batch in extremes[1:]:
        average = setup.momentum * average + (1 - setup.momentum) * batch
    largest = rules[scale_estimate](np.abs(extremes).max(axis=0), setup, rules).value
    estimate = rules[scale_estimate](average, setup, rules)
    return Bounded(estimate.value, estimate.error + gamma(8 * len(seen)) * largest)


@scale_warm_up.convention("warm-up-blends-undivided-range", fault=True, advice="Limit the warm-up to one batch.")
def _undivided(old: Array, seen: Array, setup: Setup, rules: Rules) -> Bounded:
    """From its second batch on, the warm-up puts the data's range, not divided into steps, in the place of the
    old scale. At 8 bits the scale grows 230 times, and nearly all values become 0."""
    new = rules[scale_estimate](seen[-1], setup, rules)
    blended = setup.blend(new.value * setup.steps, new)
    return Bounded(blended.value, blended.error + new.error * setup.steps)


def offset_estimate(rows: Array, scale: Array, setup: Setup) -> Bounded:
    """The offset that puts the batch's minimum on the lowest code."""
    least = rows.min(axis=1)
    return Bounded(least - setup.qmin * scale, gamma(4) * (np.abs(least) + np.abs(setup.qmin * scale)))


@Step
def offset_memory(offset: Array, scale: Array) -> Array:
    """The old value in a warm-up update of the offset."""
    return offset


@offset_memory.convention("offset-warm-up-blends-step", fault=True, advice="Limit the warm-up to one batch.")
def _scale_for_offset(offset: Array, scale: Array) -> Array:
    """From its second batch on, the warm-up averages the new offset with the scale in place of the old offset, so
    the grid slides off the data."""
    return scale


@Step
def stored_scale(scale: Array) -> Array:
    """A scale that was set, as it reads back."""
    return scale


@stored_scale.convention("step-stored-less-1e-5")
def _padded(scale: Array) -> Array:
    """The scale is stored less 1e-5, which is added back for each use. That can move it by an ulp, and it cannot
    be below 1e-5."""
    return f32(np.maximum(scale - _PADDING, f32(0)) + _PADDING)


class InUse(NamedTuple):
    """The scale that is due for a batch, its error, and the scale that the run goes on with."""

    due: Array
    error: Array
    scale: Array


def _guarded(due: Bounded, previous: Array, reported: Array) -> InUse:
    """Where the formula gives no positive scale, a guard may take the magnitude of what it gave or the scale before,
    and add a floor. So any positive scale up to that is right, and any at all for data of zeros."""
    usable = (reported > 0) & (reported < np.inf)
    most = f32(np.maximum(previous, np.abs(due.value) + due.error) + HIGHEST_FLOOR)
    admitted = np.where((due.value == 0) & (due.error == 0), reported, np.minimum(reported, most))
    return InUse(np.where(usable, admitted, previous), np.zeros_like(due.error), np.where(usable, reported, previous))


@Step
def zero_scale(due: Bounded, previous: Array, reported: Array) -> InUse:
    return _guarded(due, previous, reported)


@zero_scale.convention(
    "zero-step-not-guarded", fault=True, advice="Start from a given scale, or from a batch that is not constant."
)
def _zero(due: Bounded, previous: Array, reported: Array) -> InUse:
    """Constant or all-zero data starts the scale at 0, and x is divided by it: the output is NaN or a constant."""
    return InUse(due.value, due.error, reported)


@Step
def negative_scale(due: Bounded, previous: Array, reported: Array) -> InUse:
    return _guarded(due, previous, reported)


@negative_scale.convention("step-turns-negative", redefines=True)
def _negative(due: Bounded, previous: Array, reported: Array) -> InUse:
    """Nothing keeps the scale positive, so an update can mirror the grid. An unsigned one then turns every
    positive value into 0."""
    return InUse(due.value, due.error, reported)


@negative_scale.effect
def trained_scales_positive(due: Expected) -> Expected:
    return due


@trained_scales_positive.of("step-turns-negative")
def _some_negative(due: Expected) -> Expected:
    return flag(False)


@Step
def gradient_scale(sharing: int, total: int, qmax: int) -> float:
    """`sharing` values of one sample use each scale, and the tensor has `total`."""
    return 1 / math.sqrt(sharing * qmax)


@gradient_scale.convention("gradient-scale-counts-whole-tensor", redefines=True)
def _whole_tensor(sharing: int, total: int, qmax: int) -> float:
    """The N of the gradient scale 1 / sqrt(N qmax) counts the whole tensor, with its batch and all its channels,
    so the scale learns more slowly, and at a rate that depends on the batch size."""
    return 1 / math.sqrt(total * qmax)


@gradient_scale.convention("step-gradient-not-scaled", redefines=True)
def _unscaled(sharing: int, total: int, qmax: int) -> float:
    """The scale's gradient is not multiplied by 1 / sqrt(N qmax), so it grows with the layer and the bit width."""
    return 1.0


@Step
def warm_up_after_reload(warming: range, batch: int) -> range:
    """The batches of the warm-up, once a checkpoint has been loaded before this one."""
    return warming


@warm_up_after_reload.convention(
    "reload-restarts-warm-up",
    fault=True,
    advice="Run batches through the new model until its warm-up is over, and only then load the checkpoint.",
)
def _forgets(warming: range, batch: int) -> range:
    """The checkpoint does not record that the warm-up is over, so the first batch after loading overwrites the
    learned parameters."""
    return range(batch, batch + max(len(warming), 1))


@warm_up_after_reload.effect
def reload_changes_outputs(due: Expected) -> Expected:
    """Of a whole model, once it is trained."""
    return due


@reload_changes_outputs.of("reload-restarts-warm-up")
def _overwritten(due: Expected) -> Expected:
    return flag(True)
