"""What can be asked of a quantizer that searches for its scales, and so has no one right answer."""

import numpy as np

from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.numerics.floats import SMALLEST_NORMAL
from qconform.reference.tensors.block_formats import Parts
from qconform.reference.tensors.blocking import Blocking

SEARCH_BASIS = "a block's squared error is at most what plain rounding guarantees: half a step on every value"


def block_errors(x: Array, values: Array, blocking: Blocking) -> Array:
    """The root mean square error of each block."""
    with np.errstate(all="ignore"):
        return _rms(blocking.split(f64(values) - x))


def guaranteed_errors(x: Array, plain: Parts, blocking: Blocking) -> Array:
    """The most that `block_errors` can be for plain rounding, which gave these integer parts.

    Beside half a step, the scale and the value are each rounded to the type of the weights.
    """
    parts = blocking.split_parts({name: plain[name] for name in ("scale", "sub_scale") if name in plain})
    steps = f64(parts["scale"]) * parts.get("sub_scale", f32(1))
    precision = blocking.real.precision
    rounding = 2 * precision.unit_roundoff * (_rms(blocking.split(f64(x))) + precision.smallest_normal)
    return f64(_rms(steps / 2) + rounding + SMALLEST_NORMAL)


def _rms(blocks: Array) -> Array:
    return f64(np.sqrt(np.mean(np.square(blocks), -1, keepdims=True)))
