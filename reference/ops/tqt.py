"""Trained quantization thresholds."""

import math
from collections.abc import Mapping

import numpy as np

from qconform.reference.blocks.learned import Pass, check_codes
from qconform.reference.blocks.trajectory import History, check_schedule, descend, parameter
from qconform.reference.conventions.training.gradients import Position, gradient_mask
from qconform.reference.conventions.training.learned_scales import exponent
from qconform.reference.core.arguments import as_tensor, require, require_shape
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Outputs
from qconform.reference.core.registry import DERIVED, op
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.bounded import Bounded
from qconform.reference.numerics.floats import gamma
from qconform.reference.ops.fake_quantize import complete_grad
from qconform.reference.tensors.grid import Grid, along_axis


@op(inputs={"x": "float32", "grad": "float32"}, complete=complete_grad, elementwise=True)
def tqt(
    x: Array,
    grad: Array = DERIVED,
    *,
    log2_scale: float | list[float],
    qmin: int,
    qmax: int,
    axis: int | None = None,
    rules: Rules,
) -> Outputs:
    """Fake quantization with a scale of 2^ceil(log2_scale) and a gradient for the exponent, after Jain et al.

    With v = x / scale, where round(v) is in range dy/dx is 1 and dy/dlog2_scale is scale * ln 2 * (round(v) - v).
    Elsewhere dy/dx is 0, and the end of the range replaces round(v) - v.

    >>> out = tqt(x=[0.3, 9.0], log2_scale=-1.5, qmin=-8, qmax=7)
    >>> out["y"].tolist(), out["dx"].tolist(), round(float(out["dlog2_scale"]), 4)
    ([0.5, 3.5], [1.0, 0.0], 2.5646)
    """
    require_shape("grad", grad, x.shape)
    return tqt_pass(x, grad, as_exponents(log2_scale, x.shape, qmin, qmax, axis), qmin, qmax, axis, rules)


@op(inputs={"x": "float32", "grad": "float32"}, complete=complete_grad)
def tqt_training(
    x: Array,
    grad: Array = DERIVED,
    *,
    log2_scale: float,
    qmin: int,
    qmax: int,
    learning_rate: float,
    reload_before: int | None = None,
    rules: Rules,
    observed: Mapping[str, Array] | None,
) -> Outputs:
    """Train the exponent of a TQT module by plain gradient descent, one update for each batch of x.

    >>> out = tqt_training(x=[[9.0], [9.0]], log2_scale=0.0, qmin=-8, qmax=7, learning_rate=0.25)
    >>> round(float(out["log2_scale"][1]), 2), out["y"].tolist()
    (-1.21, [[7.0], [3.5]])
    """
    check_schedule(x, grad, learning_rate, reload_before)
    start = f64(as_exponents(log2_scale, (), qmin, qmax, None))
    # A module that is set by its scale takes a power and a logarithm, each good to 2 ulps.
    due = Bounded(start, gamma(8) * (1 + np.abs(start)))
    history = History(observed)
    for batch, incoming in zip(x, grad, strict=True):
        used = history.follow("log2_scale", parameter(due))
        done = tqt_pass(batch, incoming, used, qmin, qmax, None, rules)
        history.add("y", done["y"])
        history.add("dx", done["dx"])
        due = descend(used, history.follow("dlog2_scale", done["dlog2_scale"]), learning_rate)
    return history.outputs()


def as_exponents(values: float | list[float], shape: tuple[int, ...], qmin: int, qmax: int, axis: int | None) -> Array:
    """Check the params of a TQT grid, and shape the exponents for a tensor of `shape`."""
    check_codes(qmin, qmax)
    require(qmin <= 0, "qmin", "leaves 0 outside the range; give 0 or less")
    require(qmax >= 0, "qmax", "leaves 0 outside the range; give 0 or more")
    exponents = along_axis("log2_scale", as_tensor("log2_scale", values, "float32"), shape, axis)
    require((np.abs(exponents) <= 100).all(), "log2_scale", "is out of range; give -100 to 100")
    return exponents


def tqt_pass(x: Array, grad: Array, log2_scale: Array, qmin: int, qmax: int, axis: int | None, rules: Rules) -> Outputs:
    scale = f32(np.exp2(f64(rules[exponent](log2_scale))))

    def mask(at: Position) -> Array:
        return rules[gradient_mask](at.x, at.rounded - at.low + qmin, at.grid)

    done = Pass.through(x, grad, Grid(scale, f32(0), qmin, qmax), axis, mask, rules)
    return {"y": done.y(), "dx": done.dx(), "dlog2_scale": done.dscale(math.log(2) * f64(np.squeeze(scale)))}
