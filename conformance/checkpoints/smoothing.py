"""AWQ and SmoothQuant multiply the columns of a layer by factors, and divide the rows of the layer before by them.

The file does not hold the factors, so they are fitted.
"""

import numpy as np

from qconform.checkpoints.errors import Errors
from qconform.checkpoints.weights import Weights, by_rows, cell_size, cells
from qconform.reference.core.arrays import Array, f32

#: A fit counts if it leaves less than this share of the error.
CLEARLY_LESS = 0.8
#: Rows and columns are fitted in turn.
_ROUNDS = 4


def typical_error(x: Array, w: Weights) -> float:
    """The median, which a few damaged cells do not move."""
    errors = Errors(x, w)
    return float(np.median(errors.actual[errors.signal > 0])) if errors.signal.any() else np.inf


def smoothed(x: Array, w: Weights) -> tuple[Array | None, Array | None]:
    """The float weights with a factor on each column, and with one on each row too. None for what does not help."""
    floats, y = f32(x), by_rows(lambda x, w: w.values, x, w)
    columns = _fitted(floats, y, 0)
    both = floats
    for _ in range(_ROUNDS):
        both = _fitted(_by_rows(both, y, w), y, 0)
    rows = _by_rows(floats, y, w)
    plain, uniform, of_columns, of_rows, of_both = (
        typical_error(fit, w) for fit in (floats, _fitted(floats, y, None), columns, rows, both)
    )
    has_rows = of_both < CLEARLY_LESS * of_columns
    has_columns = of_both < CLEARLY_LESS * of_rows if has_rows else of_columns < CLEARLY_LESS * min(plain, uniform)
    return columns if has_columns else None, (both if has_columns else rows) if has_rows else None


def _by_rows(x: Array, y: Array, w: Weights) -> Array:
    """A row has few blocks, so the median of their factors is taken, and a damaged one stays in sight."""
    if cell_size(w) < w.block_size or w.shape[1] < 3 * w.block_size:
        return _fitted(x, y, 1)
    products, squares = (np.einsum("ijk,ijk->ij", cells(x, w), cells(other, w)) for other in (y, x))
    factors = np.median(np.where(squares > 0, products / squares, products.sum(1, keepdims=True) / squares.sum(1, keepdims=True)), 1)
    return np.asarray(x * _positive(factors)[:, None])


def _positive(factors: Array) -> Array:
    """Other factors could turn the weights into anything."""
    return f32(np.where(np.isfinite(factors) & (factors > 0), factors, 1))


def _fitted(x: Array, y: Array, axis: int | None) -> Array:
    """Least squares, with all rows alike."""
    sizes = np.maximum(np.einsum("ij,ij->i", y, y), np.einsum("ij,ij->i", x, x))
    weights, sums = np.nan_to_num(1 / sizes, posinf=0), f"i,ij,ij->{ {0: 'j', 1: 'i', None: ''}[axis] }"
    factors = _positive(np.einsum(sums, weights, x, y) / np.einsum(sums, weights, x, x))
    return np.asarray(x * (factors[:, None] if axis == 1 else factors))
