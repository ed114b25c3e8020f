"""How far each cell is from its float weights, and how far plain rounding would be."""

from dataclasses import dataclass
from functools import cached_property

import gguf
import numpy as np

from qconform.base.decibels import decibels
from qconform.checkpoints.weights import Coded, Weights, any_in_cell, by_rows, cell_size, cells
from qconform.reference.core.arrays import Array, f64
from qconform.reference.tensors.blockwise.elements import Floats

#: A rounded cell is damaged if its error is so many times what is usual for its size, its row and its columns.
_MOST_IF_ROUNDED = 6.0
#: A tensor is far from its weights if its usual error is so many times that of plain rounding.
_MOST_ABOVE_PLAIN = 5.0
#: With an error below this share of its weights, it may be as many times more again.
_FINE = 0.15
#: Rounding leaves values this slope over their weights for each `plain` error that those measure, up to the second.
_LEAST_SLOPE, _LOW_SLOPE = 0.15, 0.4
#: With fewer rows, the columns of a block tell nothing of what is usual.
_ENOUGH_ROWS = 8


def _sums(x: Array, w: Weights) -> Array:
    y = w.values
    if not np.isfinite(x.sum()):  # no format says what becomes of NaN
        x = np.where(np.isfinite(x), x, np.nan_to_num(y))
    weights, errors = cells(x, w), cells(y - x, w)
    return np.stack([np.einsum("ijk,ijk->ij", part, part) for part in (weights, errors)], -1)


@dataclass(frozen=True, eq=False)
class Errors:
    """Its arrays have one number a cell."""

    x: Array
    w: Weights

    @cached_property
    def _squares(self) -> Array:
        squares = by_rows(_sums, self.x, self.w)
        return squares if np.isfinite(squares).all() else by_rows(lambda x, w: _sums(f64(x), w), self.x, self.w)

    @property
    def signal(self) -> Array:
        return np.asarray(np.sqrt(self._squares[..., 0] / cell_size(self.w)))

    @property
    def actual(self) -> Array:
        """The root mean square. It is not finite where a value is not."""
        return np.asarray(np.sqrt(self._squares[..., 1] / cell_size(self.w)))

    @property
    def sqnr(self) -> float:
        signal, noise = (self._squares[..., part].sum(dtype=np.float64) for part in (0, 1))
        return decibels(signal, noise)

    @cached_property
    def peak(self) -> Array:
        return by_rows(lambda x, w: np.fmax.reduce(np.abs(cells(x, w)), -1), self.x, self.w)

    @cached_property
    def plain(self) -> Array:
        """About what plain rounding loses: a step over the root of 12, or for float codes a share of each weight."""
        w, peak = self.w, self.peak
        if cell_size(w) < w.block_size:
            peak = peak.max(1, keepdims=True)
        if w.block_rows > 1:
            peak = np.maximum.reduceat(peak, range(0, len(peak), w.block_rows)).repeat(w.block_rows, 0)[: len(peak)]
        if not isinstance(w, Coded):
            count, size = gguf.GGML_QUANT_SIZES[w.type]
            error = peak * 2.0 ** (1 - 8 * size // count) / 12**0.5
        elif isinstance(element := w.blocking.format.element, Floats):
            smallest = peak * element.format.precision.smallest_normal / element.limits[1]
            error = element.format.precision.unit_roundoff * 0.6 * np.maximum(self.signal, smallest)
        else:
            error = peak * 2.0 ** (1 - element.bits) / 12**0.5
        return np.broadcast_to(np.maximum(error, _resolution(w)), self.signal.shape)

    @cached_property
    def live(self) -> Array:
        """`actual` without the columns that are 0 in all rows, as calibration leaves those that no input reaches."""
        alive = by_rows(lambda x, w: w.values.any(0, keepdims=True), self.x, self.w).any(0)
        if alive.all() or alive.mean() < 0.5 or len(self.x) < _ENOUGH_ROWS:
            return self.actual
        return Errors(np.where(alive, self.x, np.zeros_like(self.x)), self.w).actual

    @cached_property
    def slope(self) -> Array:
        """Of the values over the weights, by least squares."""
        along = by_rows(lambda x, w: np.einsum("ijk,ijk->ij", cells(w.values, w), cells(x, w)), self.x, self.w)
        return np.asarray(np.nan_to_num(along / self._squares[..., 0], nan=1))

    def usual(self, ratios: Array) -> float:
        """The median over the cells that hold more than rounding takes away. Without any, it is 1."""
        counts = self.signal > self.plain
        return float(np.median(ratios[counts])) if counts.any() else 1.0

    def is_far(self) -> bool:
        return not self.usual(self.live / self.limit) <= 1

    def is_unrelated(self) -> bool:
        return not self.usual(self.slope / np.minimum(_LEAST_SLOPE * self.signal / self.plain, _LOW_SLOPE)) >= 1

    @property
    def limit(self) -> Array:
        """The most that the usual error is, by experience. In fine formats calibration can move more steps."""
        fine = np.minimum(_MOST_ABOVE_PLAIN**2 * self.plain, _FINE * self.signal)
        return np.asarray(np.maximum(_MOST_ABOVE_PLAIN * self.plain, fine))

    def outliers(self) -> Array:
        """The cells that stand out, where each weight was rounded on its own. That is never worse than zeros."""
        excess = self.excess(np.median(self.plain, 1, keepdims=True))
        return np.asarray(~(excess <= _MOST_IF_ROUNDED) | self._is_large & (self.live >= self.signal))

    def excess(self, of_row: Array) -> Array:
        """How many times each error is the usual one for its size, its row and its columns."""
        ratio = self.live / np.maximum(self.plain, of_row)
        usual = np.median(ratio, 0) if len(ratio) >= _ENOUGH_ROWS else np.median(ratio)
        return np.asarray(ratio / np.clip(usual, 1, max(_MOST_ABOVE_PLAIN, 2 * float(np.median(ratio)))))

    def blanks(self) -> Array:
        """The cells that hold nothing. With 2 bits, that is not far above what is usual."""
        return np.asarray(self._is_large & ~by_rows(lambda x, w: any_in_cell(w.values != 0, w), self.x, self.w))

    @property
    def _is_large(self) -> Array:
        return np.asarray((self.peak > 6 * self.plain) & (self.signal > np.median(self.plain, 1, keepdims=True)))


def _resolution(w: Weights) -> float:
    """The error that the smallest scale of a format leaves. Tools also keep scales above a floor, of up to 1e-5."""
    if w.label.upper().startswith("NVFP4"):
        return 2.0**-4 * abs(float(w.parts.get("tensor_scale", 2.0**-3))) if isinstance(w, Coded) else 2.0**-7
    return 2.0**-13 if w.is_gguf and w.block_size > 32 else 1e-5
