"""Observers that follow the minimum and maximum of a stream.

`x` holds the batches along its first axis, and `axis` counts within one batch. The outputs give the state after
every batch, one row a batch and one column a channel: the range `min` and `max`, the `scale` and `zero_point`
that are reported for conversion, and the `forward_scale` and `forward_zero_point` that training quantizes with.
"""

import math

import numpy as np

from qconform.reference.blocks.observer import batch_statistics, check_stream, checked_scheme, range_outputs, track
from qconform.reference.conventions.codes.encoding import subnormals
from qconform.reference.conventions.observers.calibration import Scheme
from qconform.reference.conventions.observers.schedule import Events, Schedule
from qconform.reference.conventions.observers.tracking import group_length, observed_axis
from qconform.reference.core.arguments import as_axis, require
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.expected import Outputs
from qconform.reference.core.registry import DERIVED, op
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.grid import CodeType, complete_range


@op(inputs={"x": "float32"}, complete=complete_range)
def observe_minmax(
    x: Array,
    *,
    dtype: CodeType,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    symmetric: bool = False,
    axis: int | None = None,
    events: Events = None,
    rules: Rules,
) -> Outputs:
    """Track the extremes of all batches so far, and the scale and zero point that they yield.

    >>> out = observe_minmax(x=[[-1, 2], [-5, 250]], dtype="uint8")
    >>> out["min"].tolist(), float(out["scale"][-1]), out["zero_point"].tolist()
    ([-1.0, -5.0], 1.0, [85, 5])
    """
    return _observe(x, None, checked_scheme(qmin, qmax, symmetric), axis, None, events, rules)


@op(inputs={"x": "float32"}, complete=complete_range)
def observe_ema(
    x: Array,
    *,
    momentum: float,
    dtype: CodeType,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    symmetric: bool = False,
    axis: int | None = None,
    group_size: int | None = None,
    events: Events = None,
    rules: Rules,
) -> Outputs:
    """Average the batches' extremes: the first is copied, then momentum * old + (1 - momentum) * new.

    Momentum 0 keeps the latest batch alone, as observers of weights do. With `group_size`, each run of so many
    elements of a channel has a range of its own, along a last axis of the outputs.

    >>> observe_ema(x=[[0, 8], [0, 4], [0, 2]], momentum=0.5, dtype="uint8")["max"].tolist()
    [8.0, 6.0, 4.0]
    """
    return _observe(x, momentum, checked_scheme(qmin, qmax, symmetric), axis, group_size, events, rules)


def _observe(
    x: Array,
    momentum: float | None,
    scheme: Scheme,
    axis: int | None,
    group_size: int | None,
    events: Events,
    rules: Rules,
) -> Outputs:
    check_stream(x)
    schedule = Schedule.of(events, len(x), rules)
    require(axis is None or not schedule.empty.any(), "events", "an empty batch has no channels; leave out `axis`")
    require(axis is not None or group_size is None, "group_size", "splits channels; name the channel `axis`")
    values = _by_channel(f64(rules[subnormals](x)), None if axis is None else rules[observed_axis](axis))
    if group_size is not None:
        values = _in_groups(values, group_size, rules)
    batches = batch_statistics(values, schedule, scheme, rules)
    if x.size == 0:
        schedule.observed[:] = False
    return range_outputs(track(batches, momentum, schedule, rules), schedule, scheme, rules)


def _by_channel(values: Array, axis: int | None) -> Array:
    if axis is not None:
        values = np.moveaxis(values, 1 + as_axis(axis, values.ndim - 1), 1)
    kept = values.shape[: 1 if axis is None else 2]
    return values.reshape(*kept, math.prod(values.shape[len(kept) :]))


def _in_groups(values: Array, group_size: int, rules: Rules) -> Array:
    *kept, size = values.shape
    fits = 0 < group_size <= size and size % group_size == 0
    require(fits, "group_size", f"{group_size} does not divide the {size} elements of a channel; give a divisor")
    length = math.gcd(rules[group_length](group_size), size)
    return values.reshape(*kept, size // length, length)
