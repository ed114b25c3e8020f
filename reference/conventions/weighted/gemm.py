"""Applying Gemm's two factors: `alpha` to the product, and `beta` to the bias."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from qconform.reference.conventions.weighted.layer import fused_relu, output_codes, summed
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.kernels.layer import Layer

#: Far more than float64 can lose of a term, in the few operations that lead to it.
_NEAR = 2.0**-46


@dataclass(frozen=True)
class Gemm:
    layer: Layer
    #: Integers, in steps of the sum, or real values.
    bias: Array | None
    alpha: Array
    beta: Array

    @property
    def has_real_bias(self) -> bool:
        return self.bias is not None and self.bias.dtype.kind == "f"


@Step
def gemm_factors(gemm: Gemm, grid: Grid, relu: bool, rules: Rules) -> Array:
    """The codes. A term has too many factors to be exact in float64, so values near a tie are redone in fractions."""
    values, grid = summed(gemm.layer, None, rules), rules[fused_relu](grid) if relu else grid
    bias = 0 if gemm.bias is None else gemm.bias
    factors = gemm.alpha, values.sums, values.scale, gemm.beta, bias, 1 if gemm.has_real_bias else values.scale
    table = np.stack(np.broadcast_arrays(*map(f64, factors)), axis=-1).reshape(*values.sums.shape, 2, 3)
    terms = table.prod(axis=-1) / f64(grid.scale)
    steps = np.rint(terms.sum(axis=-1))
    near = np.abs(terms.sum(axis=-1) - steps) >= 0.5 - _NEAR * np.abs(terms).sum(axis=-1)
    exact = np.frompyfunc(Fraction, 1, 1)(table[near]).prod(axis=-1).sum(axis=-1) / Fraction(float(grid.scale))
    steps[near] = [round(value) for value in exact]
    return f64(np.clip(steps + grid.zero_point, grid.qmin, grid.qmax))


@gemm_factors.convention("alpha-folded-into-scale")
def _folded(gemm: Gemm, grid: Grid, relu: bool, rules: Rules) -> Array:
    """`alpha` is multiplied into x_scale in float32, and the layer is then computed like any other. That moves values
    beside a tie."""
    layer, bias = gemm.layer, gemm.bias
    if bias is not None and (gemm.has_real_bias or gemm.beta != gemm.alpha):
        bias = f32(gemm.beta * (bias if gemm.has_real_bias else f32(bias) * (layer.x_scale * layer.w_scale)))
    return output_codes(replace(layer, x_scale=f32(gemm.alpha * layer.x_scale)), bias, grid, relu, rules)


@Step
def bias_factor(alpha: Array, beta: Array) -> Array:
    return beta


@bias_factor.convention("bias-times-alpha", fault=True, advice="Move alpha into the scale of the weights.")
def _alpha(alpha: Array, beta: Array) -> Array:
    """The bias is added to the sum before that is scaled, so it is multiplied by `alpha` and not by `beta`."""
    return alpha
