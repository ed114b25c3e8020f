"""An LSQ module from its first batch on: warm-up, updates and a checkpoint."""

from collections.abc import Mapping
from typing import Literal, get_args

import numpy as np

from qconform.reference.blocks.learned import Pass, check_codes
from qconform.reference.blocks.trajectory import History, check_schedule, descend, parameter
from qconform.reference.conventions.training.gradients import learned_mask
from qconform.reference.conventions.training.learned_scales import (
    InUse,
    Setup,
    gradient_scale,
    negative_scale,
    offset_estimate,
    offset_memory,
    scale_estimate,
    scale_warm_up,
    stored_scale,
    warm_up_after_reload,
    zero_scale,
)
from qconform.reference.core.arguments import as_axis, require, require_choice
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Outputs
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.bounded import Bounded
from qconform.reference.ops.fake_quantize import complete_grad
from qconform.reference.tensors.grid import Grid, Scale

Role = Literal["weight", "activation"]


def _complete(arguments: Arguments) -> None:
    complete_grad(arguments)
    if arguments["warmup"] is None:
        arguments["warmup"] = int(arguments["scale"] is None)


@op(inputs={"x": "float32", "grad": "float32"}, complete=_complete)
def lsq_training(
    x: Array,
    grad: Array = DERIVED,
    *,
    role: Role,
    qmin: int,
    qmax: int,
    learning_rate: float,
    scale: Scale | None = None,
    zero_point: int = 0,
    axis: int | None = None,
    learn_offset: bool = False,
    warmup: int = DERIVED,
    warmup_momentum: float = 0.9,
    reload_before: int | None = None,
    rules: Rules,
    observed: Mapping[str, Array] | None,
) -> Outputs:
    """Train the scale of an LSQ module by plain gradient descent, over the batches along the first axis of x.

    The scale starts at `scale`, or else the first `warmup` batches set it to a moving average of
    2 mean|x| / sqrt(qmax). Each later batch is one update, with the gradient scale 1 / sqrt(N qmax).
    `scale` and `y` have a row for every batch, the gradients for every batch after the warm-up.

    >>> out = lsq_training(x=[[1, -1], [9, 0], [1, 1]], role="weight", qmin=-4, qmax=2, learning_rate=0.25, scale=1.0)
    >>> out["dscale"].tolist()[:2], out["scale"].tolist()
    ([0.0, 1.0], [1.0, 1.0, 0.75])
    """
    check_schedule(x, grad, learning_rate, reload_before)
    _check(x, role, qmin, qmax, scale, zero_point, learn_offset, warmup, warmup_momentum)
    axis = None if axis is None else as_axis(axis, x.ndim - 1)
    require(role == "weight" or axis != 0, "axis", "is the batch axis of an activation; give another")
    grid = Grid.over(x[0], 1.0 if scale is None else scale, zero_point, qmin, qmax, axis)
    shape = () if axis is None else (x.shape[1 + axis],)
    rows = f64(x if axis is None else np.moveaxis(x, 1 + axis, 1)).reshape(len(x), *shape or (1,), -1)
    samples = x.shape[1] if role == "activation" else 1
    factor = rules[gradient_scale](rows.shape[2] // samples, x[0].size, qmax)
    setup = Setup(qmin, qmax, warmup_momentum, learn_offset)

    zeros = np.zeros(shape)
    used = f32(grid.scale.squeeze() + zeros)
    due = Bounded.exact(used if scale is None else rules[stored_scale](used))
    offset, warming = Bounded.exact(zeros), range(warmup)
    history = History(observed)
    for index in range(len(x)):
        if index == reload_before:
            warming = rules[warm_up_after_reload](warming, index)
        seen = rows[warming.start : index + 1] if index in warming else None
        if seen is not None:
            due = _warm_scale(due.value, seen, setup, rules)
        used = _scale_in_use(due, used, history, rules)
        shift = None
        if learn_offset:
            offset = offset if seen is None else _warm_offset(offset.value, f64(used), seen, setup, rules)
            shift = history.follow("offset", parameter(offset))
            offset = Bounded.exact(shift)
        due = Bounded.exact(used)

        in_use = Grid(used, grid.zero_point, qmin, qmax)
        done = Pass.through(x[index], grad[index], in_use, axis, rules[learned_mask], rules, shift)
        history.add("y", done.y())
        if index >= warmup:
            history.add("dx", done.dx())
            due = descend(used, history.follow("dscale", done.dscale(factor)), learning_rate)
            if shift is not None:
                offset = descend(shift, history.follow("doffset", done.dshift(factor)), learning_rate)
    return history.outputs()


def _check(
    x: Array,
    role: Role,
    qmin: int,
    qmax: int,
    scale: Scale | None,
    zero_point: int,
    learn_offset: bool,
    warmup: int,
    momentum: float,
) -> None:
    require_choice("role", role, get_args(Role))
    check_codes(qmin, qmax)
    require(qmax > 0, "qmax", "leaves no positive code; give 1 or more")
    require(not (learn_offset and zero_point), "zero_point", "would compete with the learned offset; give 0")
    if scale is None:
        require(warmup > 0, "warmup", "leaves the scale without a start; give 1 or more, or give `scale`")
    else:
        require(warmup == 0, "warmup", "would overwrite the given `scale`; remove one of them")
    require(warmup < len(x), "warmup", f"leaves none of the {len(x)} batches to train on; give more batches")
    require(0 <= momentum <= 1, "warmup_momentum", f"{momentum} is no weight; give 0 to 1, the old value's share")


def _warm_scale(old: Array, seen: Array, setup: Setup, rules: Rules) -> Bounded:
    if len(seen) == 1:
        return rules[scale_estimate](seen[0], setup, rules).moved(lambda values: values.reshape(old.shape))
    return rules[scale_warm_up](old, seen, setup, rules).moved(lambda values: values.reshape(old.shape))


def _warm_offset(old: Array, scale: Array, seen: Array, setup: Setup, rules: Rules) -> Bounded:
    new = offset_estimate(seen[-1], scale, setup).moved(lambda values: values.reshape(old.shape))
    return new if len(seen) == 1 else setup.blend(rules[offset_memory](old, scale), new)


def _scale_in_use(due: Bounded, previous: Array, history: History, rules: Rules) -> Array:
    """Add the scale's row. It is the formula's where that is positive, and a guard's elsewhere."""
    reported, positive = history.reported("scale", due.value), due.value > due.error
    row = InUse(due.value, due.error, np.where((reported > 0) & (reported < np.inf), reported, due.value))
    if not positive.all():
        negative, zero = (rules[guard](due, previous, reported) for guard in (negative_scale, zero_scale))
        row = InUse(*np.where(positive, row, np.where(due.value < 0, negative, zero)))
    history.add("scale", parameter(Bounded(row.due, row.error)))
    return f32(row.scale)
