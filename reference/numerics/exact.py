"""Exact rounding of a scaled integer, at the speed of float64."""

import numpy as np

from qconform.reference.core.arrays import Array, f32, f64

#: Far more than the three float64 roundings can move a value below `_LARGEST`.
_NEAR = 2.0**-22
#: Below this, a tie times a float32 is exact in float64. Above it, every code has saturated.
_LARGEST = 2.0**26
#: The same for two float32 roundings, and values below 2^10.
_NEAR_IN_FLOAT32 = 2.0**-12


def _halves(values: Array) -> tuple[Array, Array]:
    spread = values * (2.0**27 + 1)
    high = spread - (spread - values)
    return high, values - high


def two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """The float64 product, and what its rounding lost (Dekker's algorithm)."""
    product, (a_high, a_low), (b_high, b_low) = a * b, _halves(a), _halves(b)
    return product, a_low * b_low - (((product - a_high * b_high) - a_low * b_high) - a_high * b_low)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The float64 sum, and what its rounding lost (Knuth's algorithm)."""
    total = a + b
    absorbed = total - a
    return total, (a - (total - absorbed)) + (b - absorbed)


def _fits_float32(sums: Array, factor: Array) -> bool:
    """Whether many float32 sums can be scaled without widening them, which halves the memory traffic."""
    if sums.dtype != np.float32 or sums.size < 10_000:
        return False
    return bool(max(float(sums.max()), -float(sums.min()), 1.0) * float(np.abs(factor).max()) < 2**10)


def exact_steps(sums: Array, scale: Array, divisor: Array, offset: Array | None = None) -> Array:
    """`(sums * scale + offset) / divisor` as floats, on the same side of every tie as the rational number is.

    The result is a tie only if the rational number is one, so any tie rule rounds it as it would round that
    number. All are taken as the exact float64 values that they are. `divisor` is positive, and beside an `offset` a
    float32.

    >>> exact_steps(f64([1, 1]), f64(1), f64(2), offset=f64([0, 1e-30])).tolist()
    [0.5, 0.75]
    """
    scale, divisor = f64(scale), f64(divisor)
    margin = _NEAR
    if offset is None and _fits_float32(sums, scale / divisor):
        steps, margin = sums * f32(scale / divisor), _NEAR_IN_FLOAT32
    elif offset is None:
        steps = np.multiply(sums, scale / divisor, dtype=np.float64)
    else:  # the offset may cancel the product's leading digits
        product, lost = two_product(f64(sums), scale)
        steps = (product + offset + lost) / divisor
    shape, steps = np.shape(steps), np.ravel(steps)
    gap = np.rint(steps)
    gap -= steps
    near = np.flatnonzero(np.abs(gap, out=gap) > 0.5 - margin)
    near = near[np.abs(steps[near]) < _LARGEST]
    if near.size:

        def pick(values: Array) -> Array:
            return f64(values if np.ndim(values) == 0 else np.broadcast_to(values, shape).flat[near])

        tie = np.floor(f64(steps[near])) + 0.5
        # Each side of sums * scale = tie * divisor - offset, exactly, as a rounded value and a remainder.
        left, left_rest = two_product(pick(sums), pick(scale))
        right, right_rest = (
            two_product(tie, pick(divisor)) if offset is None else two_sum(tie * pick(divisor), -pick(offset))
        )
        steps[near] = tie + 0.25 * np.sign(np.where(left == right, left_rest - right_rest, left - right))
    return steps.reshape(shape)
