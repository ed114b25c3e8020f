"""Matrix products of quantized tensors that are computed in float."""

import functools
from dataclasses import dataclass

from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Step
from qconform.reference.numerics.floats import fma
from qconform.reference.tensors.layer import Layer


@dataclass(frozen=True, eq=False)
class _RealProduct(Layer):
    """A layer whose scales are 1, and whose operands are real values."""

    @functools.cached_property
    def sums(self) -> Array:
        total = f32(0)
        for term in range(self.x.shape[-1]):
            total = fma(self.x[..., :, None, term], self.w[..., None, :, term], total)
        return f64(total)


@Step
def matrices_in_use(layer: Layer) -> Layer:
    return layer


@matrices_in_use.convention("dequantized-product-in-float32")
def _in_float32(layer: Layer) -> Layer:
    """There is no integer kernel. Both operands are dequantized, and their products are added in turn in float32, each
    with one rounding. That moves values beside a tie."""
    return _dequantized(layer)


@functools.lru_cache(maxsize=64)
def _dequantized(layer: Layer) -> Layer:
    x = (f32(layer.x) - f32(layer.x_zero_point)) * layer.x_scale
    w = (f32(layer.w) - layer.w_zero_point.reshape(-1, 1)) * layer.w_scale.reshape(-1, 1)
    return _RealProduct(x, f32(1), 0, w, f32(1), f32(0))
