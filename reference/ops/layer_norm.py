"""Layer normalization of a quantized tensor."""

import math
from dataclasses import replace

import numpy as np

from qconform.reference.conventions.functions.estimates import predicted
from qconform.reference.conventions.functions.layer_norm import Affine, layer_normalization
from qconform.reference.core.arguments import as_axis, as_finite, require, require_shape
from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Outputs
from qconform.reference.core.registry import DERIVED, op
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.grid import ActivationType
from qconform.reference.tensors.kernels.arguments import as_attribute, complete_types
from qconform.reference.tensors.kernels.operands import Operand, output_grid


@op(inputs={"x": "dtype", "gamma": "float32", "beta": "float32"}, complete=complete_types)
def qlayer_norm(
    x: Array,
    gamma: Array | None = None,
    beta: Array | None = None,
    *,
    x_scale: float,
    x_zero_point: int,
    y_scale: float,
    y_zero_point: int,
    dtype: ActivationType,
    y_dtype: ActivationType = DERIVED,
    axis: int = -1,
    eps: float = 1e-5,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    rules: Rules,
) -> Outputs:
    """Normalize over the axes from `axis` on: (x - mean) / sqrt(variance + eps) * gamma + beta, rounded once.

    >>> qlayer_norm(x=[1, 2, 6], x_scale=1.0, x_zero_point=0, y_scale=0.1, y_zero_point=0, dtype="int8").tolist()
    [-9, -5, 14]
    """
    operand, grid = Operand.of("x", x, x_scale, x_zero_point), output_grid(y_scale, y_zero_point, y_dtype, qmin, qmax)
    shape, eps = x.shape[as_axis(axis, x.ndim) :], as_attribute("eps", eps)
    count = math.prod(shape)
    require(eps > 0, "eps", f"is {eps}; give a positive number")
    require(count > 0, "x", f"is empty from axis {axis} on; give each row an element")
    gamma, beta = np.ones(shape) if gamma is None else gamma, np.zeros(shape) if beta is None else beta
    for name, values in (("gamma", gamma), ("beta", beta)):
        require_shape(name, as_finite(name, values), shape)
    rows = replace(operand, codes=x.reshape(-1, count))
    codes = rules[layer_normalization](rows, Affine(gamma.ravel(), beta.ravel(), eps), grid, rules)
    return {"y": predicted(codes, y_dtype).moved(lambda values: values.reshape(x.shape))}
