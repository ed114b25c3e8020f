"""One time step of an LSTM in float64, with the error that its precision can leave in it."""

from collections.abc import Callable

import numpy as np

from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Interval
from qconform.reference.numerics.bounded import Bounded
from qconform.reference.numerics.floats import gamma

#: No standard fixes sigmoid and tanh. Kernels use a ratio of two polynomials, about 16 operations on values up to 1.
_ACTIVATION_ROUNDINGS = 16


def _sigmoid(values: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(values / 2))


def _activated(function: Callable[[Array], Array], given: Bounded) -> Bounded:
    result = Interval.through(function, given.value, given.error)
    return Bounded(result.centre, result.radius + gamma(_ACTIVATION_ROUNDINGS, given.precision), given.precision)


def _times(a: Bounded, b: Bounded) -> Bounded:
    """A product, with two roundings: its own, and that of the sum or the output that takes it."""
    value = a.value * b.value
    inherited = np.abs(a.value) * b.error + np.abs(b.value) * a.error + a.error * b.error
    error = inherited + gamma(2, a.precision) * (np.abs(value) + inherited) + a.precision.smallest_normal
    return Bounded(value, error, a.precision)


def advance(gates: Bounded, cell: Bounded) -> tuple[Bounded, Bounded]:
    """The next hidden state and cell state. The last axis of `gates` holds input, output, forget and cell in turn."""
    size = gates.value.shape[-1] // 4
    columns = (slice(start, start + size) for start in range(0, 4 * size, size))
    i, o, f, g = (Bounded(gates.value[..., gate], gates.error[..., gate], gates.precision) for gate in columns)
    i, o, f, g = _activated(_sigmoid, i), _activated(_sigmoid, o), _activated(_sigmoid, f), _activated(np.tanh, g)
    kept, added = _times(f, cell), _times(i, g)
    cell = Bounded(kept.value + added.value, kept.error + added.error, gates.precision)
    return _times(o, _activated(np.tanh, cell)), cell
