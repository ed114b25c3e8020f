"""Judging a training run one update at a time.

One tie that falls the other way changes a gradient, and with it every later parameter. So each update starts from
what the target itself reported for the one before. If every update is right, the whole run is.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from qconform.reference.core.arguments import require, require_shape
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.numerics.bounded import Bounded
from qconform.reference.numerics.floats import gamma


def check_schedule(x: Array, grad: Array, learning_rate: float, reload_before: int | None) -> None:
    require(x.ndim >= 2 and x.size > 0, "x", "is not a list of batches; give one row or more, none of them empty")
    require_shape("grad", grad, x.shape)
    for name, values in (("x", x), ("grad", grad)):
        require(np.isfinite(values).all(), name, "has NaN or infinity, from which nothing is learned; remove them")
    require(0 <= learning_rate < math.inf, "learning_rate", f"{learning_rate} is no rate; give a finite one from 0 up")
    valid = reload_before is None or 0 < reload_before < len(x)
    require(valid, "reload_before", f"{reload_before} is no batch after the first; give 1 to {len(x) - 1}")


def descend(value: Array, gradient: Array, learning_rate: float) -> Bounded:
    """One update by plain gradient descent."""
    change = learning_rate * f64(gradient)
    return Bounded(f64(value) - change, gamma(5) * (np.abs(f64(value)) + np.abs(change)))


def parameter(due: Bounded) -> Expected:
    basis = "the float32 roundings of one estimate or update, from the target's own previous state"
    return Expected.within(f32(due.value), due.error, basis)


class History:
    """The expected outputs of a run, row by row, beside those that a target reported."""

    def __init__(self, observed: Mapping[str, Array] | None) -> None:
        self._observed = observed or {}
        self._rows: defaultdict[str, list[Expected]] = defaultdict(list)

    def reported(self, name: str, default: Array) -> Array:
        """The target's value for the row that is added next."""
        return f32(self._observed[name][len(self._rows[name])] if name in self._observed else default)

    def add(self, name: str, row: Expected) -> None:
        self._rows[name].append(row)

    def follow(self, name: str, row: Expected) -> Array:
        """Add a row, and return the value that the run goes on from."""
        value = self.reported(name, row.value)
        self.add(name, row)
        return value

    def outputs(self) -> Outputs:
        return {
            name: replace(Expected.stacked(rows), unjudged=None, along="batch") for name, rows in self._rows.items()
        }
