"""Observers in data-parallel training."""

from qconform.reference.blocks.observer import batch_statistics, checked_scheme, range_outputs, track
from qconform.reference.conventions.observers.ranks import across_ranks
from qconform.reference.conventions.observers.schedule import Events, Schedule
from qconform.reference.core.arguments import require
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.expected import Outputs
from qconform.reference.core.registry import DERIVED, op
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.grid import CodeType, complete_range

#: Each rank is a process with a framework loaded.
MOST_RANKS = 8


@op(inputs={"x": "float32"}, complete=complete_range)
def observe_sync(
    x: Array,
    *,
    momentum: float | None = None,
    dtype: CodeType,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    symmetric: bool = False,
    events: Events = None,
    rules: Rules,
) -> Outputs:
    """On every rank, the state of one observer that saw the joined batches.

    `x[batch, rank]` is one rank's share of a batch. The observer is `observe_minmax`, or with a `momentum`
    `observe_ema`, and has their outputs, with one column a rank.

    >>> observe_sync(x=[[[0, 4], [0, 1]], [[0, 1], [0, 2]]], momentum=0.5, dtype="uint8")["max"].tolist()
    [[4.0, 4.0], [3.0, 3.0]]
    """
    require(x.ndim >= 3 and x.size, "x", "is not data for ranks; give it shape [batches, ranks, values], none 0")
    require(x.shape[1] <= MOST_RANKS, "x", f"has {x.shape[1]} ranks on its second axis; keep to {MOST_RANKS}")
    scheme, schedule = checked_scheme(qmin, qmax, symmetric), Schedule.of(events, len(x), rules)
    local = batch_statistics(f64(x).reshape(*x.shape[:2], -1), schedule, scheme, rules)
    state = rules[across_ranks](local, lambda batches: track(batches, momentum, schedule, rules), schedule.training)
    return range_outputs(state, schedule, scheme, rules)
