"""ONNX's Gemm between quantizers: a fully connected layer with one factor on its product and another on its bias."""

import numpy as np

from qconform.reference.conventions.weighted.gemm import Gemm, bias_factor, gemm_factors
from qconform.reference.core.arguments import require
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import DERIVED, op
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.grid import ActivationType, Scale, ZeroPoint
from qconform.reference.tensors.kernels.weighted import (
    INPUTS,
    WeightType,
    checked_bias,
    complete_kernel,
    kernel_grid,
    linear,
)


@op(inputs=INPUTS, complete=complete_kernel)
def qgemm(
    x: Array,
    w: Array,
    bias: Array | None = None,
    float_bias: Array | None = None,
    *,
    x_scale: float,
    x_zero_point: int,
    w_scale: Scale,
    y_scale: float,
    y_zero_point: int,
    dtype: ActivationType,
    alpha: float = 1.0,
    beta: float = 1.0,
    w_zero_point: ZeroPoint = 0,
    relu: bool = False,
    w_dtype: WeightType = "int8",
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    threads: int = 1,
    rules: Rules,
) -> Outputs:
    """`qlinear` with two float32 factors: `alpha` times the product, plus `beta` times the bias, rounded once.

    >>> qgemm(x=[[3]], w=[[2]], bias=[10], alpha=0.5, beta=-2, x_scale=1, x_zero_point=0, w_scale=1, y_scale=2,
    ...       y_zero_point=0, dtype="int8").tolist()
    [[-8]]
    """
    for field, factor in (("alpha", alpha), ("beta", beta)):
        require(np.isfinite(f32(factor)), field, f"{factor} is no factor; give a finite float32")
    layer = linear(x, x_scale, x_zero_point, w, w_scale, w_zero_point)
    grid = kernel_grid(y_scale, y_zero_point, dtype, qmin, qmax, relu)
    gemm = Gemm(layer, checked_bias(layer, bias, float_bias), f32(alpha), rules[bias_factor](f32(alpha), f32(beta)))
    return {"y": Expected.exact(rules[gemm_factors](gemm, grid, relu, rules).astype(dtype))}
