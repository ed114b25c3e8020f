"""Softmax and log-softmax of a quantized tensor."""

import numpy as np

from qconform.reference.conventions.floating import clamped
from qconform.reference.conventions.rounding import nearest
from qconform.reference.core.arguments import as_axis, require
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import DERIVED, op
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.real import LOWEST_EXPONENT, Reals, Terms, settled_steps
from qconform.reference.tensors.grid import ActivationType
from qconform.reference.tensors.operands import Operand, output_grid
from qconform.reference.tensors.unary import as_attribute, complete_types


@op(inputs={"x": "dtype"}, complete=complete_types)
def qsoftmax(
    x: Array,
    *,
    x_scale: float,
    x_zero_point: int,
    y_scale: float,
    y_zero_point: int,
    dtype: ActivationType,
    y_dtype: ActivationType = DERIVED,
    axis: int = -1,
    beta: float = 1.0,
    log: bool = False,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    rules: Rules,
) -> Outputs:
    """Softmax along `axis`: exp(beta * x) over the sum of those, or with `log` its logarithm, rounded once.

    >>> qsoftmax(x=[0, 1, 2], x_scale=1.0, x_zero_point=0, y_scale=1 / 256, y_zero_point=0, dtype="uint8").tolist()
    [23, 63, 170]
    """
    operand, grid = Operand.of("x", x, x_scale, x_zero_point), output_grid(y_scale, y_zero_point, y_dtype, qmin, qmax)
    axis, beta = as_axis(axis, x.ndim), as_attribute("beta", beta)
    require(beta > 0, "beta", f"is {beta}; give a positive number")
    require(x.shape[axis] > 0, "x", f"is empty along axis {axis}; give each row an element")
    rows = np.moveaxis(operand.steps, axis, -1)

    def formula(reals: Reals, below: Array) -> Terms:
        exponents = below * beta
        powers = reals.exp(np.maximum(exponents, LOWEST_EXPONENT))
        others = np.where(below < 0, powers, 0).sum(1, keepdims=True) + ((below == 0).sum(1, keepdims=True) - 1)
        return (exponents, -reals.log1p(others)) if log else (0, powers / (1 + others))

    below = f64(rows - rows.max(-1, keepdims=True)) * f64(operand.scale)
    steps = settled_steps(formula, [below.reshape(-1, x.shape[axis])], grid.scale).reshape(rows.shape)
    codes = clamped(nearest(np.moveaxis(steps, -1, axis), rules) + grid.zero_point, grid, rules)
    return {"y": Expected(codes.astype(y_dtype))}
