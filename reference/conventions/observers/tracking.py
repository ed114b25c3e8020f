"""How an observer follows the range of a stream of batches.

Arrays of extremes are float64, with one row a batch and one column a channel.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import STANDARD, Rules, Step
from qconform.reference.numerics.floats import gamma


class Range(NamedTuple):
    low: Array
    high: Array

    def holding_zero(self) -> "Range":
        return Range(np.minimum(self.low, 0.0), np.maximum(self.high, 0.0))


@Step
def observed_axis(axis: int | None) -> int | None:
    return axis


@observed_axis.convention("channel-axis-ignored", fault=True, advice="Use another observer for per-channel ranges.")
def _whole_tensor(axis: int | None) -> int | None:
    """A per-channel observer keeps one range for the whole tensor."""
    return None


@Step
def group_length(group_size: int) -> int:
    return group_size


@group_length.convention("group-size-fixed-at-128", fault=True, advice="Use groups of 128.")
def _groups_of_128(group_size: int) -> int:
    """Groups hold 128 elements, whatever size was asked for."""
    return 128


@Step
def batch_extremes(batches: Array) -> Range:
    """The extremes along the last axis. NaN spreads, as in IEEE 754's minimum and maximum."""
    return Range(batches.min(axis=-1, initial=np.inf), batches.max(axis=-1, initial=-np.inf))


@batch_extremes.convention("nan-skipped")
def _skip_nan(batches: Array) -> Range:
    """NaN elements are left out of a batch's minimum and maximum."""
    return Range(np.fmin.reduce(batches, -1, initial=np.inf), np.fmax.reduce(batches, -1, initial=-np.inf))


@batch_extremes.convention("nan-skipped-unless-first")
def _skip_later_nan(batches: Array) -> Range:
    """A NaN element is left out of a batch's extremes, unless it is the first: then they are NaN."""
    first_is_nan = np.isnan(batches[..., :1]).any(axis=-1)
    return Range(*(np.where(first_is_nan, np.nan, extreme) for extreme in _skip_nan(batches)))


@Step
def statistic(extremes: Range, qmin: int, qmax: int, rules: Rules = STANDARD) -> Range:
    """What is tracked of each batch."""
    return extremes


@statistic.convention("batch-range-holds-zero", redefines=True)
def _holding_zero(extremes: Range, qmin: int, qmax: int, rules: Rules = STANDARD) -> Range:
    """Each batch's range is widened to hold zero before it is tracked, not afterwards."""
    return extremes.holding_zero()


@statistic.convention("tracks-magnitude", redefines=True)
def _magnitude(extremes: Range, qmin: int, qmax: int, rules: Rules = STANDARD) -> Range:
    """Only each batch's largest magnitude is tracked, not its minimum and maximum."""
    magnitude = np.maximum(-extremes.low, extremes.high)
    return Range(-magnitude, magnitude)


@Step
def ratio_division(high: Array, ratio: Array) -> Array:
    return f32(high / ratio)


@ratio_division.convention("range-balanced-by-reciprocal")
def _by_reciprocal(high: Array, ratio: Array) -> Array:
    """The minimum that balances a maximum is found with the rounded reciprocal of the grid's ratio, not by
    division, so it can be one float32 away."""
    return f32(high * f32(f32(1) / ratio))


@Step
def balancing_minimum(low: Array, balanced_low: Array) -> Array:
    return low


@balancing_minimum.convention("maximum-balanced-twice")
def _twice(low: Array, balanced_low: Array) -> Array:
    """The maximum is balanced against a minimum that was itself found from the maximum, which can round it up."""
    return balanced_low


@statistic.convention("batch-range-balanced-to-grid", redefines=True, excludes=("symmetric-scale-fits-each-side",))
def balanced_to_grid(extremes: Range, qmin: int, qmax: int, rules: Rules = STANDARD) -> Range:
    """Each batch's range is widened to the proportions of the grid, such as -128 : 127, before it is tracked."""
    steps = qmax - qmin
    ratio = f32(-(steps // 2) / (steps - steps // 2))
    low, high = f32(extremes.low), f32(extremes.high)
    balanced_low = np.minimum(low, rules[ratio_division](high, ratio))
    return Range(f64(balanced_low), f64(np.maximum(high, rules[balancing_minimum](low, balanced_low) * ratio)))


@Step
def running_extremes(batches: Range) -> Range:
    return Range(np.minimum.accumulate(batches.low), np.maximum.accumulate(batches.high))


def _accumulate(update: Callable[[Array, Array], Array], start: float, batches: Array) -> Array:
    states = [np.full(batches.shape[1:], start)]
    for batch in batches:
        states.append(update(states[-1], batch))
    return np.array(states[1:])


@running_extremes.convention("nan-erases-minimum", fault=True, advice="Keep batches with NaN away from the observer.")
def _nan_erases_minimum(batches: Range) -> Range:
    """A batch with NaN leaves the maximum alone but replaces the minimum, which the next batch then resets."""
    return Range(
        _accumulate(lambda old, new: np.where(old < new, old, new), np.inf, batches.low),
        _accumulate(lambda old, new: np.where(old < new, new, old), -np.inf, batches.high),
    )


@running_extremes.convention("nan-erases-range", fault=True, advice="Keep batches with NaN away from the observer.")
def _nan_erases_range(batches: Range) -> Range:
    """A batch with NaN replaces the range, and the next batch replaces the NaN, so all before it is forgotten."""
    return Range(
        _accumulate(lambda old, new: np.where(old < new, old, new), np.inf, batches.low),
        _accumulate(lambda old, new: np.where(old > new, old, new), -np.inf, batches.high),
    )


@Step
def stored_range(state: Range) -> Range:
    """The range that an observer keeps and reports, given the one that its forward pass works with."""
    return state


@stored_range.convention(
    "stored-range-sticks", fault=True, advice="Make a new observer after a batch of zeros or with NaN."
)
def _sticks(state: Range) -> Range:
    """Once the stored range is 0 or NaN it is never written again, though the forward pass follows the data."""
    stored = _accumulate(lambda old, new: np.where(old > 0, new, old), 1.0, state.high)
    return Range(np.where(stored > 0, state.low, -stored), stored)


@Step
def average_start(batches: Array, momentum: float, side: float) -> tuple[Array, Array]:
    """The state before the first batch, and the weight of the old state at each batch.

    `side` is -1 for the minimum and 1 for the maximum.
    """
    weights = np.full(len(batches), momentum)
    weights[0] = 0
    return np.zeros_like(batches[0]), weights


@average_start.convention(
    "average-starts-at-six", redefines=True, advice="Train until momentum ** updates is negligible."
)
def _from_six(batches: Array, momentum: float, side: float) -> tuple[Array, Array]:
    """The moving average starts from the range [-6, 6], not from the first batch, and forgets it slowly."""
    return np.full_like(batches[0], 6 * side), np.full(len(batches), momentum)


def _normalised_weights(count: int, momentum: float, earlier: int) -> Array:
    """Weights that make the state a sum of decayed batches over the sum of the decays."""
    totals = np.cumsum(momentum ** np.arange(count + earlier))[earlier:]
    return f64(1 - 1 / totals)


@average_start.convention("average-bias-corrected", redefines=True)
def _bias_corrected(batches: Array, momentum: float, side: float) -> tuple[Array, Array]:
    """The moving average is divided by the sum of its weights, so the first batch counts no more than others."""
    return np.zeros_like(batches[0]), _normalised_weights(len(batches), momentum, earlier=0)


@average_start.convention("average-starts-with-phantom-batch", redefines=True)
def _phantom_batch(batches: Array, momentum: float, side: float) -> tuple[Array, Array]:
    """The moving average is divided by the sum of its weights, and counts a first batch of magnitude 1 that
    it never saw."""
    return np.full_like(batches[0], side), _normalised_weights(len(batches), momentum, earlier=1)


@Step
def blend(old: Array, new: Array, weight: float) -> Array:
    return new if weight == 0 else weight * old + (1 - weight) * new


@blend.convention("nan-outlives-zero-momentum")
def _times_zero(old: Array, new: Array, weight: float) -> Array:
    """With momentum 0 the old state is multiplied by 0, not dropped, so NaN and infinity leave NaN for good."""
    return weight * old + (1 - weight) * new


@blend.convention("average-by-difference")
def _by_difference(old: Array, new: Array, weight: float) -> Array:
    """The average moves by a share of new - old, which overflows on huge values and turns infinity to NaN."""
    return old + (1 - weight) * f64(f32(new - old))


@blend.convention("average-restarts-after-infinity")
def _restarts(old: Array, new: Array, weight: float) -> Array:
    """The average moves by a share of new - old, and an infinite state counts as empty: the next batch is copied."""
    return np.where(np.isinf(old), new, _by_difference(old, new, weight))


def moving_average(
    batches: Array, start: Array, weights: Array, update: Callable[[Array, Array, float], Array]
) -> tuple[Array, Array]:
    """Return the state after each batch, and a bound on the error of computing it in float32.

    However an update is arranged, it rounds the momentum, its complement, a product and a sum, none by more
    than the unit roundoff times |old| + |new|. Earlier errors decay with the old state's weight.
    """
    states, errors = [start], [np.zeros_like(start)]
    for index, (batch, weight) in enumerate(zip(batches, weights.tolist(), strict=True)):
        old = states[-1]
        states.append(update(old, batch, weight))
        fresh = gamma(4) * (np.abs(old) + np.abs(batch)) if weight or index else np.zeros_like(start)
        errors.append(np.where(np.isfinite(fresh), weight * errors[-1] + fresh, 0.0))
    return np.array(states[1:]), np.array(errors[1:])


class State(NamedTuple):
    """The range after each batch, and the bounds on its ends. Before any data it runs from inf to -inf."""

    low: Array
    high: Array
    low_error: Array
    high_error: Array


@Step
def running_average(batches: Array, momentum: float, side: float, rules: Rules) -> tuple[Array, Array]:
    """One end of the range after each batch, and the bound on its error."""
    return moving_average(batches, *rules[average_start](batches, momentum, side), rules[blend])


@running_average.convention(
    "average-is-plain-mean", fault=True, advice="Hand the calibrator its batches one call at a time."
)
def _plain_mean(batches: Array, momentum: float, side: float, rules: Rules) -> tuple[Array, Array]:
    """The momentum is accepted and then ignored: every batch so far counts alike, unless its extreme is NaN."""
    counts, terms = np.cumsum(~np.isnan(batches), axis=0), np.where(np.isnan(batches), 0, batches)
    error = gamma(1) * (counts > 1) * np.cumsum(np.abs(terms), axis=0)
    return f64(f32(np.cumsum(terms, axis=0) / counts)), np.where(np.isfinite(error), 2 * error, 0.0)
