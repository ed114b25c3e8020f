"""The precision and the divisions that all stages of a block quantizer share."""

from collections.abc import Callable

import numpy as np

from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.tensors.formats import Format

#: Rounds the result of one operation.
Fit = Callable[[Array], Array]


@Step
def block_precision(real: Format) -> Fit:
    return f32


@block_precision.convention("blocks-in-half-precision", advice="Convert the weights to float32 before quantizing.")
def _in_half(real: Format) -> Fit:
    """Each operation is rounded to the weights' own float16 or bfloat16, which moves values far from a tie."""
    return real.nearest


@block_precision.convention("blocks-in-float64")
def _in_float64(real: Format) -> Fit:
    """The quantizer computes in float64, so a quotient that float32 would round onto a tie stays beside it."""
    return f64


@Step
def by_zero(quotient: Array, divisor: Array) -> Array:
    return quotient if np.all(divisor) else np.where(divisor == 0, np.zeros_like(quotient), quotient)


@by_zero.convention(
    "zero-block-becomes-nan", fault=True, advice="Look for rows and tensors that are all zero before quantizing."
)
def _unguarded(quotient: Array, divisor: Array) -> Array:
    """A scale of 0 is divided by, so weights that are all zero, or too small for a scale, become NaN."""
    return quotient


def over(values: Array, divisor: Array, rules: Rules) -> Array:
    """`values / divisor`, and 0 where the divisor is."""
    return rules[by_zero](np.asarray(values / divisor), divisor)
