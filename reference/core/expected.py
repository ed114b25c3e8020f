"""An output of the reference, with everything needed to judge another implementation's against it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from qconform.reference.core.arrays import Array, f64


class Interval(NamedTuple):
    """A result, and the lowest and the highest that an error in its input can make of it.

    >>> codes = Interval.through(np.rint, np.array([2.25, 2.4999]), 0.001)
    >>> codes.centre.tolist(), codes.far_end.tolist()
    ([2.0, 2.0], [2.0, 3.0])
    """

    centre: Array
    low: Array
    high: Array

    @classmethod
    def through(cls, rising: Callable[[Array], Array], values: Array, error: Array | float) -> Interval:
        """Apply a function that never falls, such as a rounding, to values that are known to within `error`."""
        return cls(*(rising(values + shift) for shift in (0, -error, error)))

    @property
    def radius(self) -> Array:
        return np.asarray(np.maximum(np.abs(self.high - self.centre), np.abs(self.centre - self.low)))

    @property
    def far_end(self) -> Array:
        """The end that is not the centre. After a rounding, it is the code across a near tie."""
        return np.where(self.low != self.centre, self.low, self.high)


#: The share of a step that an interval on a grid can reach from its centre.
_UNDER_HALF = 0.499


@dataclass(frozen=True)
class Expected:
    """The right answers for one output: an interval of `radius` around the ground truth, for each element.

    Near a tie there is a second interval, around the neighbour, and nothing between the two is right. All arrays
    broadcast to the shape of `value`.

    >>> due = Expected.near_tie(Interval.through(np.rint, f64(2.4999), 0.001), 9.0, "noise", scale=1.0)
    >>> [float(centre) for centre in due.centres], float(due.radius)
    ([2.0, 3.0], 0.499)
    """

    #: The first is the ground truth.
    centres: tuple[Array, ...]
    #: Finite, and under half of `scale`, whatever it was given as.
    radius: Array | float = 0.0
    #: Where the intervals come from, in words.
    basis: str = ""
    #: Elements that have no defined value. What a target gives there is reported, not judged.
    unjudged: Array | None = None
    #: A target may lack this without a word, as it lacks the scale of a quantizer that it need not insert.
    optional: bool = False
    #: The size of one code, for a float output that lies on a grid.
    scale: Array | float | None = None
    #: For a float output on no grid, or codes made from rounded ones: how far it can move if each code that it is
    #: computed from moves by one.
    inherited_scale: Array | float = 0.0
    #: What the first axis counts, such as "batch", if it is time. A report then draws a trajectory.
    along: str = ""
    #: Worth showing whatever the verdict, as an accuracy or a training curve is.
    featured: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.radius, float) and self.radius == 0:
            return
        limit = f64(np.inf if self.scale is None else self.scale) * _UNDER_HALF
        if not f64(self.radius).max(initial=0) < limit.min(initial=np.inf):  # this is rare, and the test copies nothing
            radius = np.minimum(self.radius, limit)
            object.__setattr__(self, "radius", np.where(np.isfinite(radius), radius, 0.0))

    @classmethod
    def exact(cls, value: Array, **notes: Any) -> Expected:
        return cls((value,), **notes)

    @classmethod
    def within(cls, value: Array, bound: Array | float, basis: str = "", **notes: Any) -> Expected:
        """A bound that is not finite admits no error."""
        return cls((value,), bound, basis, **notes)

    @classmethod
    def near_tie(cls, rounded: Interval, bound: Array | float, basis: str, **notes: Any) -> Expected:
        """A rounded value, which the noise before its rounding may have sent to the neighbour."""
        return cls((rounded.centre, rounded.far_end), bound, basis, **notes)

    def or_else(self, centre: Array) -> Expected:
        """With one more interval."""
        return replace(self, centres=(*self.centres, centre))

    @property
    def value(self) -> Array:
        return self.centres[0]

    @property
    def one_step(self) -> Array | float | None:
        """How far a difference of one code moves this output. None if it lies on no grid."""
        return 1.0 if self.value.dtype.kind in "iu" else self.scale

    def moved(self, move: Callable[[Array], Array]) -> Expected:
        """Rearrange or select elements."""

        def of(values: Array | float) -> Array:
            return np.array(move(np.broadcast_to(values, self.value.shape)))

        varying: dict[str, Any] = {name: of(given) for name in _ABSENT if np.ndim(given := getattr(self, name))}
        return replace(self, centres=tuple(map(of, self.centres)), **varying)

    @classmethod
    def stacked(cls, rows: Sequence[Expected]) -> Expected:
        """The rows along a new first axis, described as the first is."""

        def of(parts: Iterable[Any]) -> Array:
            return np.stack([np.broadcast_to(part, rows[0].value.shape) for part in parts])

        places = range(max(len(row.centres) for row in rows))
        centres = tuple(of(row.centres[place % len(row.centres)] for row in rows) for place in places)
        fields: dict[str, Any] = {}
        for name, absent in _ABSENT.items():
            parts = [getattr(row, name) for row in rows]
            if any(part is not getattr(cls, name) for part in parts):
                fields[name] = of(absent if part is None else part for part in parts)
        return replace(rows[0], centres=centres, **fields)


#: The fields of `Expected` that can have one value an element, each with the value that says nothing.
_ABSENT = {"radius": 0.0, "unjudged": False, "scale": np.inf, "inherited_scale": 0.0}

Outputs = dict[str, Expected]


def flag(value: object) -> Expected:
    """A fact or a count, as an output."""
    return Expected.exact(np.asarray(value, np.int32))
