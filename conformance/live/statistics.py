"""Statistics that stream: a few sums in float64, however many batches there are."""

import math
from dataclasses import dataclass

import numpy as np

from qconform.adapters.api import Array
from qconform.adapters.live.contract import Limits
from qconform.base.decibels import decibels

#: A symmetric grid puts the largest weight exactly half a step beyond its last code. That is rounding, not clipping.
_HALF_STEP = 0.501


@dataclass
class Sums:
    """The sums over pairs of float and quantized values. A NaN in either makes every statistic NaN.

    >>> sums = Sums()
    >>> sums.add(np.float32([3, 0]), np.float32([3, 0.5]))
    >>> sums.add(np.float32([4]), np.float32([4]))
    >>> sums.sqnr, sums.max_abs_error, round(sums.cosine, 3)
    (20.0, 0.5, 0.995)
    """

    elements: int = 0
    signal: float = 0.0
    noise: float = 0.0
    quantized_signal: float = 0.0
    product: float = 0.0
    max_abs_error: float = 0.0

    def add(self, original: Array, quantized: Array) -> None:
        x, y = (values.astype(np.float64).ravel() for values in (original, quantized))
        self.elements += x.size
        if (masked := np.isinf(x) & (x == y)).any():  # as in attention: both say "nothing here"
            x, y = x[~masked], y[~masked]
        with np.errstate(all="ignore"):
            error = x - y
            self.signal += _dot(x, x)
            self.noise += _dot(error, error)
            self.quantized_signal += _dot(y, y)
            self.product += _dot(x, y)
            self.max_abs_error = float(np.abs(error).max(initial=self.max_abs_error))

    @property
    def sqnr(self) -> float:
        return decibels(self.signal, self.noise)

    @property
    def cosine(self) -> float:
        if self.noise == 0:
            return 1.0
        lengths = math.sqrt(self.signal) * math.sqrt(self.quantized_signal)
        return float(np.clip(self.product / lengths, -1, 1)) if lengths else 0.0


def _dot(a: Array, b: Array) -> float:
    """Not through BLAS, whose threads would compete with the framework's."""
    return float(np.einsum("i,i", a, b))


def energy(values: Array) -> float:
    finite = values[~np.isinf(values)].astype(np.float64)
    return _dot(finite, finite)


@dataclass
class Clipping:
    """How many values lie more than half a step beyond the ends of a grid.

    >>> clipping = Clipping()
    >>> clipping.add(np.float32([-0.6, -0.4, 255.5, 300]), Limits.of(1, 0, 0, 255))
    >>> clipping.share
    0.5
    """

    clipped: int = 0
    seen: int = 0

    def add(self, values: Array, limits: Limits) -> None:
        slack = _HALF_STEP * limits.scale
        self.clipped += int(np.count_nonzero((values < limits.low - slack) | (values > limits.high + slack)))
        self.seen += values.size

    @property
    def share(self) -> float | None:
        return self.clipped / self.seen if self.seen else None
