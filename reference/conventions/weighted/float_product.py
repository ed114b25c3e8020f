"""Matrix products of quantized tensors that are computed in float."""

import functools
import itertools
from dataclasses import dataclass, field

import numpy as np

from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Step
from qconform.reference.numerics.floats import gamma
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.layer import Layer

#: How many interleaved parts a BLAS splits a sum into.
_PARTS = (1, 2, 4, 8)


@dataclass(frozen=True, eq=False)
class _RealProduct(Layer):
    """A layer whose scales are 1, whose operands are real values, and whose sums are given."""

    given: Array = field(kw_only=True)

    @functools.cached_property
    def sums(self) -> Array:
        return self.given


@Step
def matrices_in_use(layer: Layer, grid: Grid) -> tuple[Layer, ...]:
    """The layer; or two, with the lowest and the highest sums that the kernel can arrive at."""
    return (layer,)


@matrices_in_use.convention("dequantized-product-in-float32")
def _in_float32(layer: Layer, grid: Grid) -> tuple[Layer, ...]:
    """There is no integer kernel. Both operands are dequantized, and a BLAS adds their products in float32: in turn, or
    in 2, 4 or 8 interleaved parts, as it chooses for each tile. That moves values beside a tie."""
    return _dequantized(layer, float(grid.scale))


@functools.lru_cache(maxsize=64)
def _dequantized(layer: Layer, y_scale: float) -> tuple[Layer, ...]:
    x = (f32(layer.x) - f32(layer.x_zero_point)) * layer.x_scale
    w = (f32(layer.w) - layer.w_zero_point.reshape(-1, 1)) * layer.w_scale.reshape(-1, 1)
    exact, size = f64(x) @ w.swapaxes(-1, -2), np.abs(f64(x)) @ np.abs(w).swapaxes(-1, -2)
    # The order shows only beside a tie. Quantizing rounds a few times more, with a zero point of up to 255 in the sum.
    near = np.abs(exact / y_scale % 1 - 0.5) <= gamma(x.shape[-1] + 4) * (size / y_scale + 255)
    rows, columns = (factor[near] for factor in np.broadcast_arrays(x[..., :, None, :], w[..., None, :, :]))
    low, high = f32(exact), f32(exact)
    if near.any():
        sums = _in_every_order(f64(rows.T) * columns.T)
        low[near], high[near] = sums.min(axis=0), sums.max(axis=0)
    return tuple(_RealProduct(x, f32(1), 0, w, f32(1), f32(0), given=end) for end in (low, high))


def _in_every_order(products: Array) -> Array:
    """Sums along the first axis, with and without a fused multiply-add. Terms past the last whole round of the parts
    join either those or their total."""
    sums = []
    for terms, parts in itertools.product((products, f32(products)), _PARTS):
        whole = len(terms) // parts * parts
        partial = _in_turn(
            np.zeros((parts, terms.shape[1]), np.float32), terms[:whole].reshape(-1, parts, terms.shape[1])
        )
        rest = terms[whole:]
        sums.append(_in_turn(_in_turn(f32(0), partial), rest))
        partial[: len(rest)] = partial[: len(rest)] + rest
        sums.append(_in_turn(f32(0), partial))
    return np.array(sums)


def _in_turn(total: Array, terms: Array) -> Array:
    for term in terms:
        total = f32(total + term)
    return total
