"""How observers on several ranks arrive at one range. Arrays have one row a batch and one column a rank."""

from collections.abc import Callable

import numpy as np

from qconform.reference.conventions.observers.tracking import Range, State
from qconform.reference.core.arrays import Array
from qconform.reference.core.rules import Step
from qconform.reference.numerics.floats import gamma

Tracker = Callable[[Range], State]

_ADVICE = "Reduce each batch's minimum and maximum over the ranks before the observer sees them."


def _everywhere(reduce: Callable[..., Array], values: Array) -> Array:
    return np.broadcast_to(reduce(values, axis=1, keepdims=True), values.shape)


@Step
def across_ranks(local: Range, track: Tracker, training: Array) -> State:
    """Every rank tracks the extremes of the joined batch."""
    return track(Range(_everywhere(np.min, local.low), _everywhere(np.max, local.high)))


@across_ranks.convention("ranks-not-synchronized", fault=True, advice=_ADVICE)
def _apart(local: Range, track: Tracker, training: Array) -> State:
    """Each rank tracks its own share of the data alone, so the ranks quantize on different grids."""
    return track(local)


@across_ranks.convention("ranks-joined-only-in-evaluation", fault=True, advice=_ADVICE)
def _joined_late(local: Range, track: Tracker, training: Array) -> State:
    """The ranks reduce their old range, which each then overwrites from its own data. They agree only in
    evaluation mode, on the widest of their ranges."""
    apart = track(local)
    joined = (_everywhere(np.max if index else np.min, part) for index, part in enumerate(apart))
    return State(*(np.where(training[:, None], own, shared) for own, shared in zip(apart, joined, strict=True)))


@across_ranks.convention("ranks-overwritten-by-first", fault=True, advice=_ADVICE)
def _broadcast(local: Range, track: Tracker, training: Array) -> State:
    """Before each batch every rank takes the first rank's state, so what the others saw is lost a batch later."""
    rows = []
    for now in range(len(local.low)):
        earlier = np.arange(len(local.low))[:, None] < now
        rows.append([part[now] for part in track(Range(*(np.where(earlier, ends[:, :1], ends) for ends in local)))])
    return State(*(np.array(part) for part in zip(*rows, strict=True)))


@across_ranks.convention("extremes-averaged-over-ranks", fault=True, advice=_ADVICE)
def _averaged(local: Range, track: Tracker, training: Array) -> State:
    """The ranks agree, but on the mean of their extremes, so the range shrinks as ranks are added."""
    state = track(Range(*(_everywhere(np.mean, ends) for ends in local)))
    summing = gamma(local.low.shape[1])
    return state._replace(
        low_error=state.low_error + summing * np.abs(state.low),
        high_error=state.high_error + summing * np.abs(state.high),
    )
