"""A tensor whose elements are each known to lie between two ends."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from qconform.reference.core.arrays import Array, f64

#: The relative error of one rounding to float32.
ROUNDOFF = 2.0**-24


def is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.name.startswith(("float", "bfloat"))


def limits(dtype: np.dtype[Any]) -> Any:
    info: Any = ml_dtypes.finfo if is_real(dtype) else ml_dtypes.iinfo
    return info(dtype)


def centre_of(given: Range | None) -> Array | None:
    return None if given is None else given.centre


def roundoff(dtype: np.dtype[Any]) -> float:
    return float(limits(dtype).eps) / 2 if is_real(dtype) else 0.0


@dataclass(frozen=True)
class Range:
    """All three arrays have the tensor's own type. An end that is NaN allows anything.

    >>> near_a_tie = Range(*np.int8([[2], [2], [3]]))
    >>> near_a_tie.excludes(np.int8([3])).tolist(), near_a_tie.excludes(np.int8([1])).tolist()
    ([False], [True])
    """

    centre: Array
    low: Array
    high: Array
    #: It was rounded to its type, which a fused kernel need not do.
    rounded: bool = False
    #: Its ends are derived. Otherwise they are a guess, and a value outside them proves nothing.
    sure: bool = True

    @classmethod
    def exact(cls, values: Array, *, rounded: bool = False) -> Range:
        values = np.asarray(values)
        return cls(values, values, values, rounded)

    @classmethod
    def between(cls, centre: Array, low: Array, high: Array, dtype: np.dtype[Any]) -> Range:
        centre, low, high = (np.asarray(values).astype(dtype, copy=False) for values in (centre, low, high))
        return cls(centre, low, high, is_real(dtype))

    @classmethod
    def around(cls, centre: Array, error: Array | float, dtype: np.dtype[Any]) -> Range:
        if not np.any(error):
            return cls.exact(np.asarray(centre).astype(dtype), rounded=is_real(dtype))
        return cls.between(centre, centre - error, centre + error, dtype)

    @classmethod
    def spanning(cls, centre: Array, others: Iterable[Array], error: Array | float, dtype: np.dtype[Any]) -> Range:
        low = high = centre
        for values in others:
            low, high = np.minimum(low, values), np.maximum(high, values)
        if low is high:
            return cls.around(centre, error, dtype)
        return cls.between(centre, low - error, high + error, dtype)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.centre.dtype

    @property
    def is_exact(self) -> bool:
        return self.low is self.high

    @property
    def slack(self) -> float:
        return roundoff(self.dtype) * self.rounded

    def ends(self) -> tuple[Array, ...]:
        """In float64, with room for the value before its rounding. There are none if it is known exactly."""
        if not self.rounded:
            return () if self.is_exact else (f64(self.low), f64(self.high))
        low, high = f64(self.low), f64(self.high)
        return low * (1 - np.copysign(self.slack, low)), high * (1 + np.copysign(self.slack, high))

    def spread(self) -> Array | float:
        """The distance to the farther end, without `slack`."""
        if self.is_exact:
            return 0.0
        centre = f64(self.centre)
        return np.asarray(np.maximum(f64(self.high) - centre, centre - f64(self.low)))

    def moved(self, move: Callable[[Array], Array]) -> Range:
        """Rearrange or select elements."""
        if self.is_exact:
            return Range.exact(move(self.centre), rounded=self.rounded)
        return Range(move(self.centre), move(self.low), move(self.high), self.rounded)

    def excludes(self, values: Array) -> Array:
        actual, centre = f64(values), f64(self.centre)
        low, high = self.ends() or (centre, centre)
        undefined = np.isnan(low) | np.isnan(high)
        return np.asarray(~((low <= actual) & (actual <= high) | (actual == centre) | undefined))
