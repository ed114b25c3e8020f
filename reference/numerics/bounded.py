"""Running error analysis: exact values that carry how far a float computation of them can stray."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected, Interval
from qconform.reference.numerics.floats import SINGLE, Precision, gamma


@dataclass(frozen=True)
class Bounded:
    """A float64 `value`, and the largest `error` of a result that is computed in `precision`, of the same shape.

    Each operator passes on the errors of its operands and adds one rounding, in the coarser of their precisions.

    >>> total = Bounded.exact(3) * Bounded.exact(5) + Bounded.exact(1)
    >>> float(total.value), round(float(total.error) / 2**-24)
    (16.0, 31)
    """

    value: Array
    error: Array
    precision: Precision = SINGLE

    @classmethod
    def exact(cls, values: ArrayLike, precision: Precision = SINGLE) -> Bounded:
        return cls(f64(values), np.zeros(np.shape(values)), precision)

    @property
    def magnitude(self) -> Array:
        """The largest absolute value that a computed result can have."""
        return f64(np.abs(self.value) + self.error)

    def rounded(self, times: int, of: Array | None = None) -> Bounded:
        """Allow for more roundings, each of a number as large as `of` (by default, this one) or flushed to zero."""
        size = self.magnitude if of is None else of
        error = self.error + gamma(times, self.precision) * size + times * self.precision.smallest_normal
        return Bounded(self.value, error, self.precision)

    def _with(self, other: Bounded, value: Array, error: Array) -> Bounded:
        return Bounded(value, error, max(self.precision, other.precision))

    def moved(self, move: Callable[[Array], Array]) -> Bounded:
        """Rearrange or select elements, which rounds nothing."""
        return Bounded(move(self.value), move(self.error), self.precision)

    def where(self, condition: Array, otherwise: Bounded) -> Bounded:
        value = np.where(condition, self.value, otherwise.value)
        return self._with(otherwise, value, np.where(condition, self.error, otherwise.error))

    def __add__(self, other: Bounded) -> Bounded:
        return self._with(other, self.value + other.value, self.error + other.error).rounded(1)

    def __sub__(self, other: Bounded) -> Bounded:
        return self._with(other, self.value - other.value, self.error + other.error).rounded(1)

    def __mul__(self, other: Bounded) -> Bounded:
        inherited = self.error * other.magnitude + np.abs(self.value) * other.error
        return self._with(other, self.value * other.value, inherited).rounded(1)

    def __truediv__(self, other: Bounded) -> Bounded:
        """Two roundings, which admits multiplying by the reciprocal."""
        value = self.value / other.value
        least = np.maximum(np.abs(other.value) - other.error, 0)
        return self._with(other, value, (self.error + np.abs(value) * other.error) / least).rounded(2)

    def scaled(self, factor: float) -> Bounded:
        """Multiply by a constant, which is rounded too."""
        return Bounded(self.value * factor, self.error * abs(factor), self.precision).rounded(2)

    def sum(self, axes: tuple[int, ...]) -> Bounded:
        """The sum in any order. The summed axes are dropped."""
        total = self.moved(lambda values: values.sum(axes))
        return total.rounded(self.value.size // total.value.size, self.magnitude.sum(axes))

    def in_steps(self, scale: Array, whole: Callable[[Array], Array] = np.rint) -> Bounded:
        """Round to whole multiples of `scale`."""
        steps = Interval.through(lambda values: whole(values / scale) * scale, self.value, self.rounded(4).error)
        return Bounded(steps.centre, steps.radius, self.precision).rounded(2)

    def settled(self, observed: Array | None) -> Bounded:
        """Take a target's own result, as exact, wherever it is right. Later stages are then judged on their own."""
        if observed is None:
            return self
        return Bounded.exact(observed).where(np.abs(observed - self.value) <= self.rounded(1).error, self)

    def expected(self, basis: str) -> Expected:
        return Expected.within(f32(self.value), self.rounded(1).error, basis)


def sum_of_products(combine: Callable[[Array, Array], Array], a: Bounded, b: Bounded, terms: int) -> Bounded:
    """Apply a bilinear map, such as a convolution, whose outputs each add up `terms` products in any order."""
    precision = max(a.precision, b.precision)
    error = combine(np.abs(a.value), Bounded(b.value, b.error, precision).rounded(terms).error)
    if a.error.any():
        error = error + combine(a.error, b.magnitude) * (1 + gamma(terms, precision))
    return Bounded(combine(a.value, b.value), error + terms * precision.smallest_normal, precision)


def gate(is_open: Array, doubtful: Array) -> Bounded:
    """1 where a gradient passes and 0 where it stops. Where it is `doubtful`, either is right."""
    return Bounded(f64(is_open), f64(doubtful))


def rectify(before: Bounded, observed: Array | None) -> tuple[Bounded, Bounded]:
    """ReLU and its gate. Within the error of 0, the gate is open if the target's own output is positive."""
    after = Bounded(
        np.maximum(before.value, 0), np.where(before.value < -before.error, 0, before.error), before.precision
    )
    is_open, doubtful = ~(before.value <= 0), np.abs(before.value) <= before.error
    if observed is None:
        return after, gate(is_open, doubtful)
    return after, Bounded.exact(np.where(doubtful, observed > 0, is_open))


def leaky(x: Bounded, slope: float) -> Bounded:
    value = np.where(x.value > 0, x.value, x.value * slope)
    return Bounded(value, x.error * max(1, abs(slope)), x.precision).rounded(2)
