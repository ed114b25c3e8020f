"""Softmax and log-softmax of a quantized tensor."""

from dataclasses import replace

import numpy as np

from qconform.reference.conventions.functions.estimates import predicted
from qconform.reference.conventions.functions.softmax import Logits, log_softmax, softmax
from qconform.reference.core.arguments import as_axis, require
from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Outputs
from qconform.reference.core.registry import DERIVED, op
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.grid import ActivationType
from qconform.reference.tensors.kernels.arguments import as_attribute, complete_types
from qconform.reference.tensors.kernels.operands import Operand, output_grid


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
    rows = np.moveaxis(x, axis, -1)
    logits = Logits(replace(operand, codes=rows.reshape(-1, x.shape[axis])), beta)
    codes = predicted(rules[log_softmax if log else softmax](logits, grid, rules), y_dtype)
    return {"y": codes.moved(lambda values: np.moveaxis(values.reshape(rows.shape), -1, axis))}
