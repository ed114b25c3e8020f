"""How far rounding can carry the states of an integer LSTM, where each time step feeds on the last one's."""

import functools
from collections.abc import Sequence
from typing import get_args

import numpy as np

from qconform.reference.conventions.functions.recurrence import GATE_BITS, SUM_BITS, Curve, Function, gate_curve
from qconform.reference.core.arrays import Array, f64

#: The steepest slope of the input, output, forget and cell gates' functions.
_SLOPES = 0.25, 0.25, 0.25, 1.0
#: No 16-bit code is further from another.
_WHOLE_RANGE = 2.0**16


class Drift:
    """The most that each state moves, in its own steps, if every code on the way to it is one step off."""

    def __init__(self, gain: Array, cell_bits: int, hidden_scale: Array, curve: Curve) -> None:
        """`gain` is [hidden, 4 * hidden]: how far one step of a hidden code moves the real sum of each gate."""
        self._gain, self._cell_unit, self._hidden_scale = gain, 2.0**-cell_bits, f64(hidden_scale)
        self._roughness = _roughness(curve)
        self.hidden = self.cell = f64(np.zeros((1, len(gain))))

    def advance(self, gates: Sequence[Array], cell: Array) -> None:
        """One time step on, from its gates and the last one's cell."""
        sums = np.split(self.hidden @ self._gain + 2.0**-SUM_BITS, 4, axis=1)
        di, do, df, dg = (slope * moved + self._roughness for slope, moved in zip(_SLOPES, sums, strict=True))
        i, o, f, g = (np.abs(gate) * 2.0**-GATE_BITS for gate in gates)
        kept, added = (f + df) * self.cell + df * np.abs(cell), ((i + di) * dg + di * g) / self._cell_unit
        self.cell = np.minimum(kept + added + 1, _WHOLE_RANGE)
        hidden = (o + do) * (self.cell * self._cell_unit + self._roughness) + do
        self.hidden = np.minimum(hidden / self._hidden_scale + 1, _WHOLE_RANGE)


@functools.cache
def _roughness(curve: Curve) -> float:
    """How far a curve can jump beyond its slope: one step, and twice its error if it is an approximation."""
    errors = (curve(function, SUM_BITS) - gate_curve.standard(function, SUM_BITS) for function in get_args(Function))
    return float(2 * max(np.abs(error).max() for error in errors) + 1) * 2.0**-GATE_BITS
