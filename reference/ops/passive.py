"""Observers that are told their parameters."""

import numpy as np

from qconform.reference.blocks.observer import check_stream
from qconform.reference.conventions.observers.given_grid import given_grid
from qconform.reference.conventions.observers.schedule import Events, Schedule
from qconform.reference.core.arguments import one_or_each, require
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected, Interval, Outputs
from qconform.reference.core.registry import DERIVED, op
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.floats import gamma
from qconform.reference.tensors.grid import CodeType, Grid, Scale, ZeroPoint, as_scale, as_zero_point, complete_range


@op(inputs={"x": "float32"}, complete=complete_range)
def observe_passive(
    x: Array,
    *,
    scale: Scale,
    zero_point: ZeroPoint,
    dtype: CodeType,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    events: Events = None,
    rules: Rules,
) -> Outputs:
    """Keep given parameters whatever the data, report them, and fake-quantize each batch with them.

    `scale` and `zero_point` are one value, or one a batch. The observer is made with the first, and is set anew
    before each batch at which they change, after that batch's events.

    >>> out = observe_passive(x=[[0.6, 900], [0.6, 900]], scale=[1, 0.5], zero_point=5, dtype="uint8")
    >>> out["scale"].tolist(), out["y"].tolist()
    ([1.0, 0.5], [[1.0, 250.0], [0.5, 125.0]])
    """
    check_stream(x)
    schedule = Schedule.of(events, len(x), rules)
    require(not schedule.empty.any(), "events", "an empty batch has no row in `y`; leave out `empty`")
    scales = _one_a_batch("scale", as_scale("scale", scale), len(x))
    zero_points = _one_a_batch("zero_point", as_zero_point("zero_point", zero_point, qmin, qmax), len(x))
    changed = np.append(False, (np.diff(scales) != 0) | (np.diff(zero_points) != 0))
    source = np.concatenate([np.maximum.accumulate(np.where(changed[life], life, 0)) for life in schedule.lives()])
    scales, zero_points = scales[source], zero_points[source]
    column = (-1, *[1] * (x.ndim - 1))
    return {
        "scale": Expected.within(scales, gamma(3) * f64(scales), "3 float32 roundings, where it is kept as a range"),
        "zero_point": Expected.exact(zero_points.astype(np.int32)),
        "y": _on_grid(x, rules[given_grid](Grid(scales.reshape(column), zero_points.reshape(column), qmin, qmax))),
    }


def _one_a_batch(field: str, values: Array, count: int) -> Array:
    return np.broadcast_to(one_or_each(field, values, count, "batch"), count)


def _on_grid(x: Array, grid: Grid) -> Expected:
    """How ties round is the subject of `fake_quantize`. Here only the grid is judged."""
    noise = gamma(8) * f64(grid.steps)

    def rounded(steps: Array) -> Array:
        return f32((np.clip(np.rint(steps) + grid.zero_point, grid.qmin, grid.qmax) - grid.zero_point) * grid.scale)

    y = Interval.through(rounded, f64(x) / grid.scale, noise)
    basis = "8 float32 roundings of the grid's width; so near a tie, either neighbour is right"
    return Expected.near_tie(y, noise * grid.scale, basis, scale=grid.scale, unjudged=np.isnan(x))
