"""Observers that follow the minimum and maximum of a stream.

`x` holds the batches along its first axis, and `axis` counts within one batch. The outputs `min`, `max`,
`scale` and `zero_point` give the state after every batch: one row a batch, and one column a channel.
"""

from dataclasses import replace

import numpy as np

from qconform.reference.arguments import as_axis, require
from qconform.reference.conventions.calibration import Scheme, choose_parameters
from qconform.reference.conventions.encoding import subnormals
from qconform.reference.conventions.tracking import (
    Range,
    average_start,
    batch_extremes,
    blend,
    moving_average,
    observed_axis,
    running_extremes,
    statistic,
)
from qconform.reference.expected import Expected, Outputs
from qconform.reference.floats import Array, f32, f64
from qconform.reference.grid import CodeType, complete_range
from qconform.reference.registry import DERIVED, op
from qconform.reference.rules import Rules


@op(inputs={"x": "float32"}, complete=complete_range)
def observe_minmax(
    x: Array,
    *,
    dtype: CodeType,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    symmetric: bool = False,
    axis: int | None = None,
    rules: Rules,
) -> Outputs:
    """Track the extremes of all batches so far, and the scale and zero point that they yield.

    >>> out = observe_minmax(x=[[-1, 2], [-5, 250]], dtype="uint8")
    >>> out["min"].tolist(), float(out["scale"][-1]), out["zero_point"].tolist()
    ([-1.0, -5.0], 1.0, [85, 5])
    """
    scheme = Scheme(qmin, qmax, symmetric)
    state = rules[running_extremes](_batch_statistics(x, axis, scheme, rules))
    return _outputs(x, state, None, scheme, rules)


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
    rules: Rules,
) -> Outputs:
    """Average the batches' extremes: the first is copied, then momentum * old + (1 - momentum) * new.

    >>> observe_ema(x=[[0, 8], [0, 4], [0, 2]], momentum=0.5, dtype="uint8")["max"].tolist()
    [8.0, 6.0, 4.0]
    """
    require(0 <= momentum <= 1, "momentum", f"{momentum} is no weight; give 0 to 1, the old value's share")
    scheme = Scheme(qmin, qmax, symmetric)
    (low, low_error), (high, high_error) = (
        moving_average(batches, *rules[average_start](batches, momentum, side), rules[blend])
        for side, batches in zip((-1.0, 1.0), _batch_statistics(x, axis, scheme, rules), strict=True)
    )
    return _outputs(x, Range(low, high), Range(low_error, high_error), scheme, rules)


def _batch_statistics(x: Array, axis: int | None, scheme: Scheme, rules: Rules) -> Range:
    require(x.ndim >= 2 and len(x) > 0, "x", "is not a list of batches; give one row or more, one a batch")
    require(not scheme.symmetric or scheme.steps > 1, "qmax", "leaves no positive code; give a wider range")
    values, axis = f64(rules[subnormals](x)), rules[observed_axis](axis)
    if axis is not None:
        values = np.moveaxis(values, 1 + as_axis(axis, x.ndim - 1), 1)
    kept = values.shape[: 1 if axis is None else 2]
    flat = values.reshape(*kept, int(np.prod(values.shape[len(kept) :])))
    return rules[statistic](rules[batch_extremes](flat), scheme.qmin, scheme.qmax, rules)


def _outputs(x: Array, state: Range, error: Range | None, scheme: Scheme, rules: Rules) -> Outputs:
    exact = Range(np.zeros_like(state.low), np.zeros_like(state.high))
    outputs = {
        "min": Expected(f32(state.low), unjudged=np.asarray(x.size == 0)),
        "max": Expected(f32(state.high), unjudged=np.asarray(x.size == 0)),
    }
    if error is not None:
        basis = "4 float32 roundings an update, of |old| + |new| each, decaying with the momentum"
        for name, bound in zip(("min", "max"), error, strict=True):
            outputs[name] = replace(outputs[name], bound=bound, basis=basis)
    return outputs | choose_parameters(state, error or exact, scheme, rules)
