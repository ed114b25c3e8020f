"""How far each cell is from its float weights, and how far plain rounding would be."""

from dataclasses import dataclass
from functools import cached_property

import gguf
import numpy as np

from qconform.base.decibels import decibels
from qconform.checkpoints.weights import Coded, Weights, by_rows, cell_size, cells, whole_blocks
from qconform.reference.core.arrays import Array, f64
from qconform.reference.tensors.blockwise.elements import Floats

#: A rounded cell is damaged if its error is so many times what is usual for its size, its row and its columns.
_MOST_IF_ROUNDED = 6.0
#: For a calibrated cell: so many times if it is astray, if it is lossy, and in any case.
_MOST_IF_ASTRAY, _MOST_IF_LOSSY, _MOST = 3.5, 12.0, 40.0
#: How far from 1 the slope of values over weights is in a cell that is astray, and what share a lossy one has lost.
_ASTRAY, _LOSSY = 0.4, 0.35
#: A tensor is damaged if its usual error is so many times that of plain rounding.
_MOST_ABOVE_PLAIN = 5.0
#: With an error below this share of its weights, it may be as many times more again.
_FINE = 0.15
#: It is damaged too if its values hardly follow its weights. Rounding leaves at least this slope for each `plain` error
#: that the weights measure, up to `_ASTRAY`.
_LEAST_SLOPE = 0.15
#: Chance takes the mean of 32 errors so many of its standard errors from 0 in one block of 200 million.
_SURE = 8.0
#: A cell has another scale only if a factor explains this share of its weights.
_EXPLAINED = 0.8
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
    def _live(self) -> Array:
        """`actual` without the columns that are 0 in all rows, as calibration leaves those that no input reaches."""
        alive = by_rows(lambda x, w: w.values.any(0, keepdims=True), self.x, self.w).any(0)
        if alive.all() or alive.mean() < 0.5 or len(self.x) < _ENOUGH_ROWS:
            return self.actual
        return Errors(np.where(alive, self.x, np.zeros_like(self.x)), self.w).actual

    @cached_property
    def _slope(self) -> Array:
        """Of the values over the weights, by least squares."""
        along = by_rows(lambda x, w: np.einsum("ijk,ijk->ij", cells(w.values, w), cells(x, w)), self.x, self.w)
        return np.asarray(np.nan_to_num(along / self._squares[..., 0], nan=1))

    def is_hopeless(self) -> bool:
        """Whether the tensor as a whole is further from its float weights than any calibration takes it."""
        counts = self.signal > self.plain
        if not counts.any():
            return False
        least = np.minimum(_LEAST_SLOPE * self.signal / self.plain, _ASTRAY)
        return not np.median((self._live / self.limit)[counts]) <= 1 <= np.median((self._slope / least)[counts])

    @property
    def limit(self) -> Array:
        """The most that calibration makes the usual error. Fine formats have room for it to move more steps."""
        fine = np.minimum(_MOST_ABOVE_PLAIN**2 * self.plain, _FINE * self.signal)
        return np.asarray(np.maximum(_MOST_ABOVE_PLAIN * self.plain, fine))

    def outliers(self) -> Array:
        """The cells that stand out, where each weight was rounded on its own. That is never worse than zeros."""
        excess = self._excess(np.median(self.plain, 1, keepdims=True))
        return np.asarray(~(excess <= _MOST_IF_ROUNDED) | self._is_large & (self._live >= self.signal))

    def strays(self) -> Array:
        """The cells that stand out after calibration.

        That moves error along a row, and can heap it on a few cells. But it only adds noise to their weights, where
        damage takes the weights away or changes their size.
        """
        excess = self._excess(np.sqrt(np.mean(np.square(self.plain), 1, keepdims=True)))
        is_astray = np.abs(self._slope - 1) > _ASTRAY
        most = np.where(is_astray, _MOST_IF_ASTRAY, np.where(self._live > _LOSSY * self.signal, _MOST_IF_LOSSY, _MOST))
        return np.asarray(~(excess <= most) | self.blanks() | self._shifted() | self._rescaled(is_astray))

    def _excess(self, of_row: Array) -> Array:
        ratio = self._live / np.maximum(self.plain, of_row)
        usual = np.median(ratio, 0) if len(ratio) >= _ENOUGH_ROWS else np.median(ratio)
        return np.asarray(ratio / np.clip(usual, 1, max(_MOST_ABOVE_PLAIN, 2 * float(np.median(ratio)))))

    def _rescaled(self, is_astray: Array) -> Array:
        """Those of these cells whose values are surely too large or too small, also without any that were cut off."""
        marks = is_astray & (self.signal > self.plain)
        if marks.any():
            rows = whole_blocks(np.flatnonzero(marks.any(1)), self.w)
            marks[rows] &= by_rows(_has_other_scale, self.x[rows], self.w.rows(rows))
        return np.asarray(marks)

    def _shifted(self) -> Array:
        """The cells that are a step or more too high or too low as a whole."""
        w = self.w
        if not isinstance(w, Coded) or not w.parts.keys() & {"zero_point", "offset"} or cell_size(w) != w.block_size:
            return np.zeros(self.signal.shape, bool)
        means = by_rows(lambda x, w: np.stack([cells(part, w).mean(-1) for part in (x, w.values - x)], -1), self.x, w)
        shift, step = np.abs(means[..., 1]), np.abs(w.parts["scale"])
        noise = np.sqrt(np.maximum(np.square(self.actual) - np.square(shift), 0) / (w.block_size - 1))
        is_centred = np.abs(means[..., 0]) < 0.8 * self.signal  # a block of one sign may be cut off
        return np.asarray(is_centred & (shift > np.maximum(0.65 * step, 2 * self.plain)) & (shift > _SURE * noise))

    def blanks(self) -> Array:
        """The cells that hold nothing. With 2 bits, that is not far above what is usual."""
        return np.asarray(self._is_large & (self._live == self.signal))

    @property
    def _is_large(self) -> Array:
        return np.asarray((self.peak > 6 * self.plain) & (self.signal > np.median(self.plain, 1, keepdims=True)))


def _has_other_scale(x: Array, w: Weights) -> Array:
    weights, values = cells(x, w), cells(w.values, w)
    inner = (values > values.min(-1, keepdims=True)) & (values < values.max(-1, keepdims=True))
    weights, values = weights * inner, values * inner
    along, of_values, of_weights = (
        (a * b).sum(-1) for a, b in ((weights, values), (values, values), (weights, weights))
    )
    # A few large values, or values of one sign, would make an error of calibration look like a factor.
    weaker_side = np.minimum(*(np.square(side).sum(-1) for side in (values.clip(0), values.clip(None, 0))))
    is_broad = weaker_side > 1.5 * np.square(values).max(-1)
    is_factor = np.square(along) > _EXPLAINED * of_values * of_weights
    return np.asarray(is_broad & is_factor & (np.abs(np.log(along / of_values)) > -np.log(1 - _ASTRAY)))


def _resolution(w: Weights) -> float:
    """The error that the smallest scale of a format leaves. Tools also keep scales above a floor, of up to 1e-5."""
    if w.label.upper().startswith("NVFP4"):
        return 2.0**-4 * abs(float(w.parts.get("tensor_scale", 2.0**-3))) if isinstance(w, Coded) else 2.0**-7
    return 2.0**-13 if w.is_gguf and w.block_size > 32 else 1e-5
