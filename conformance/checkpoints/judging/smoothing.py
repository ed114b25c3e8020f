"""AWQ and SmoothQuant multiply the columns of a layer by factors, and divide the rows of the layer before by them.

The file does not hold the factors, so they are fitted. One factor for the whole tensor is no smoothing, but damage.
"""

import numpy as np

from qconform.checkpoints.judging.errors import Errors
from qconform.checkpoints.weights import Weights, by_rows, cell_size, cells
from qconform.reference.core.arrays import Array, f32

#: A fit counts if it leaves less than this share of the error.
CLEARLY_LESS = 0.8
#: It counts too if one factor lies so far from the others, and by so many of its standard errors.
_STANDS_OUT, _SURE = 1.2, 8.0
#: Rows and columns are fitted in turn.
_ROUNDS = 3


def typical_error(x: Array, w: Weights) -> float:
    """The median, which a few damaged cells do not move."""
    errors = Errors(x, w)
    return float(np.median(errors.actual[errors.signal > 0])) if errors.signal.any() else np.inf


def smoothed(x: Array, w: Weights) -> tuple[Array | None, Array | None]:
    """The float weights with a factor on each column, and with one on each row too. None for what the file lacks."""
    x, y = f32(x), by_rows(lambda x, w: w.values, x, w)
    rows, columns = np.ones((len(x), 1), np.float32), np.ones(x.shape[1], np.float32)
    for _ in range(_ROUNDS):
        columns = _of_columns(x * rows, y)
        rows = _of_rows(x * columns, y, w)
    both = x * columns * rows
    left = typical_error(both, w)

    noise = np.sqrt(np.mean(np.square(both - y), 1, keepdims=True))
    growth, strength = (
        columns / np.median(columns),
        np.sqrt(np.nansum(np.square(x * rows * np.median(columns) / noise), 0)),
    )
    odd = (np.abs(np.log(growth)) > np.log(_STANDS_OUT)) & (np.abs(growth - 1) * strength > _SURE)
    # Rounding too shrinks a column of small weights, so only a larger factor is proof.
    has_columns = (odd & (growth > 1)).any() or left < CLEARLY_LESS * typical_error(x * _of_rows(x, y, w), w)

    change = np.abs(np.log(rows / np.median(rows)))
    strength = np.sqrt(np.sum(np.square(both / noise), 1, keepdims=True))
    stands_out = ((change > np.log(_STANDS_OUT)) & (change * strength > _SURE)).any()
    by_columns = x * _of_columns(x, y)
    has_rows = stands_out or (odd.any() and not has_columns) or left < CLEARLY_LESS * typical_error(by_columns, w)
    return by_columns if has_columns else None, both if has_rows else None


def has_wrong_scales(x: Array, w: Weights) -> bool:
    """Whether a factor on each row takes away so much of the error that no rounding can have caused it."""
    x, y = f32(x), by_rows(lambda x, w: w.values, x, w)
    return typical_error(x * _of_rows(x, y, w), w) < CLEARLY_LESS**2 * typical_error(x, w)


def _of_columns(x: Array, y: Array) -> Array:
    """Least squares, with all rows alike."""
    weights = np.nan_to_num(1 / np.maximum(np.einsum("ij,ij->i", y, y), np.einsum("ij,ij->i", x, x)), posinf=0)
    return _positive((weights @ (x * y)) / (weights @ (x * x)))


def _of_rows(x: Array, y: Array, w: Weights) -> Array:
    """A row has few blocks, so the median of their factors is taken, and a damaged one stays in sight."""
    products, squares = (np.einsum("ijk,ijk->ij", cells(x, w), cells(other, w)) for other in (y, x))
    whole = products.sum(1, keepdims=True) / squares.sum(1, keepdims=True)
    if cell_size(w) < w.block_size or squares.shape[1] < 3:
        return _positive(whole)
    return _positive(np.median(np.where(squares > 0, products / squares, whole), 1, keepdims=True))


def _positive(factors: Array) -> Array:
    """Other factors could turn the weights into anything."""
    return f32(np.where(np.isfinite(factors) & (factors > 0), factors, 1))
