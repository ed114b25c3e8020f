"""An output of the reference, with everything needed to judge another implementation's against it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from qconform.reference.core.arrays import Array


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


#: The fields of `Expected` that have one value an element.
_ELEMENTWISE = ("value", "bound", "scale", "other", "unjudged")


@dataclass(frozen=True)
class Expected:
    """The interval `value` ± `bound`. Near a tie, that around `other` is right too, and nothing between the two is.

    All arrays broadcast to the shape of `value`.
    """

    value: Array
    #: The largest absolute error that float arithmetic can leave in a correct result.
    bound: Array | float = 0.0
    #: Where `bound` or `other` comes from, in words.
    basis: str = ""
    #: The size of one code, for a float output that lies on a grid. No tolerance ever covers half of it.
    scale: Array | float | None = None
    #: The second right answer where float noise precedes a rounding near a tie; elsewhere equal to `value`.
    other: Array | None = None
    #: Elements that have no defined value. What a target gives there is reported, not judged.
    unjudged: Array | None = None
    #: What the first axis counts, such as "batch", if it is time. A report then draws a trajectory.
    along: str = ""
    #: The trajectory is worth drawing even when it is right, as a training curve is.
    curve: bool = False
    #: A target may lack this without a word, as it lacks the scale of a quantizer that it need not insert.
    optional: bool = False
    #: A scalar that is worth showing whatever the verdict, as an accuracy is.
    metric: bool = False
    #: For a float output on no grid, or codes made from rounded ones: how far it can move if each code that it is
    #: computed from moves by one.
    inherited_scale: Array | float = 0.0

    @property
    def one_step(self) -> Array | float | None:
        """How far a difference of one code moves this output. None if it lies on no grid."""
        return 1.0 if self.value.dtype.kind in "iu" else self.scale

    def moved(self, move: Callable[[Array], Array]) -> Expected:
        """Rearrange or select elements."""
        fields: dict[str, Any] = {
            name: np.array(move(self._spread(name))) for name in _ELEMENTWISE if getattr(self, name) is not None
        }
        return replace(self, **fields)

    @classmethod
    def stacked(cls, rows: Sequence[Expected]) -> Expected:
        """The rows along a new first axis, described as the first is."""
        fields: dict[str, Any] = {
            name: np.stack([row._spread(name) for row in rows])
            for name in _ELEMENTWISE
            if any(getattr(row, name) is not None for row in rows)
        }
        return replace(rows[0], **fields)

    def _spread(self, name: str) -> Array:
        absent: dict[str, Any] = {"scale": np.inf, "other": self.value, "unjudged": False}
        given = getattr(self, name)
        return np.broadcast_to(absent[name] if given is None else given, self.value.shape)


Outputs = dict[str, Expected]
