"""What the observer ops share: from batches to extremes, from extremes to a state, from a state to outputs."""

from dataclasses import replace

import numpy as np

from qconform.reference.conventions.observers.calibration import (
    Scheme,
    choose_parameters,
    forward_scale,
    range_read,
    reporting_rules,
)
from qconform.reference.conventions.observers.schedule import Schedule
from qconform.reference.conventions.observers.tracking import (
    Range,
    State,
    batch_extremes,
    running_average,
    running_extremes,
    statistic,
    stored_range,
)
from qconform.reference.core.arguments import require
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.rules import Rules


def check_stream(x: Array) -> None:
    require(x.ndim >= 2 and len(x) > 0, "x", "is not a list of batches; give one row or more, one a batch")


def checked_scheme(qmin: int, qmax: int, symmetric: bool) -> Scheme:
    require(not symmetric or qmax - qmin > 1, "qmax", "leaves no positive code; give a wider range")
    return Scheme(qmin, qmax, symmetric)


def batch_statistics(values: Array, schedule: Schedule, scheme: Scheme, rules: Rules) -> Range:
    """What is tracked of each batch. The first axis counts batches, and the last is reduced."""
    low, high = rules[batch_extremes](values)
    low[schedule.empty], high[schedule.empty] = np.inf, -np.inf
    return rules[statistic](Range(low, high), scheme.qmin, scheme.qmax, rules)


def track(batches: Range, momentum: float | None, schedule: Schedule, rules: Rules) -> State:
    """Follow the batches that the schedule lets in: their extremes, or with a momentum their average."""
    require(momentum is None or 0 <= momentum <= 1, "momentum", f"{momentum} is no weight; give 0 to 1")
    state = State(*(np.full(batches.low.shape, start) for start in (np.inf, -np.inf, 0.0, 0.0)))
    for life in schedule.lives():
        taken = life[schedule.observed[life]]
        if taken.size:
            rows = life[life >= taken[0]]
            latest = np.searchsorted(taken, rows, side="right") - 1
            followed = follow(Range(batches.low[taken], batches.high[taken]), momentum, rules)
            for whole, part in zip(state, followed, strict=True):
                whole[rows] = part[latest]
    return state


def follow(batches: Range, momentum: float | None, rules: Rules) -> State:
    if momentum is None:
        return State(*rules[running_extremes](batches), np.zeros_like(batches.low), np.zeros_like(batches.low))
    (low, low_error), (high, high_error) = (
        rules[running_average](ends, momentum, side, rules) for side, ends in zip((-1.0, 1.0), batches, strict=True)
    )
    return State(low, high, low_error, high_error)


def range_outputs(state: State, schedule: Schedule, scheme: Scheme, rules: Rules) -> Outputs:
    """The range, the parameters that are reported for conversion, and those of the forward pass."""
    used, error = Range(state.low, state.high), Range(state.low_error, state.high_error)
    stored, reporting = rules[stored_range](used), rules[reporting_rules](rules)
    forward = choose_parameters(used, error, scheme, rules)
    read = rules[range_read](stored, schedule.first_of_life())
    same = read is used and reporting is rules
    basis = "4 float32 roundings an update, of |old| + |new| each, decaying with the momentum"
    unseen = (state.low == np.inf) & (state.high == -np.inf)
    outputs = {
        **{
            name: Expected.within(f32(end), bound, basis if bound.any() else "", unjudged=unseen)
            for name, end, bound in zip(("min", "max"), stored, error, strict=True)
        },
        **(forward if same else choose_parameters(read, error, scheme, reporting)),
        "forward_scale": rules[forward_scale](forward["scale"], scheme),
        "forward_zero_point": forward["zero_point"],
    }
    return {name: replace(output, along="batch") for name, output in outputs.items()}
