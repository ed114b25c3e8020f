"""Adding the zero point to a count of steps that has been converted to an integer type."""

import numpy as np

from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Step


@Step
def zero_point_sum(steps: Array, zero_point: Array) -> Array:
    return f32(steps + zero_point)


def _register_wrap(bits: int) -> None:
    @zero_point_sum.convention(
        f"int{bits}-saturates-then-wraps",
        fault=True,
        advice="Clip x to the range before quantizing.",
        description=f"x / scale saturates in int{bits}, as on a GPU, and adding the zero point then overflows. So from "
        f"2^{bits - 1} in size, infinity included, an x of the zero point's sign gets the code at the wrong end.",
    )
    def _wraps(steps: Array, zero_point: Array) -> Array:
        above, below = (np.maximum(2.0 ** (bits - 1) + side * f64(steps), 0) for side in (-1, 1))
        wraps = ((zero_point > 0) & (zero_point >= above)) | (-zero_point > below)
        return f32(np.where(wraps, -steps, steps + zero_point))


_register_wrap(32)
_register_wrap(64)
