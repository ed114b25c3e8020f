"""Activation functions of a quantized tensor."""

from typing import get_args

import numpy as np

from qconform.reference.conventions.floating import clamped
from qconform.reference.conventions.rounding import nearest
from qconform.reference.core.arguments import as_tensor, require, require_choice
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.real import settled_steps
from qconform.reference.tensors.activation import Activation, Approximation, FunctionName, sloped
from qconform.reference.tensors.grid import ActivationType, Scale, as_scale
from qconform.reference.tensors.operands import Operand, output_grid
from qconform.reference.tensors.unary import as_attribute, complete_types

_DEFAULT_ALPHA = {"leaky_relu": 0.01, "elu": 1.0}
#: The functions that take each optional argument.
_TAKEN_BY = {"alpha": ("leaky_relu", "elu", "hard_sigmoid"), "beta": ("hard_sigmoid",), "slope": ("prelu",)}


def _complete(arguments: Arguments) -> None:
    complete_types(arguments)
    function = arguments["function"]
    require_choice("function", function, get_args(FunctionName))
    require_choice("approximate", arguments["approximate"], get_args(Approximation) if function == "gelu" else ["none"])
    for name, takers in _TAKEN_BY.items():
        require(arguments[name] is None or function in takers, name, f"means nothing to {function}; leave it out")
    require(function != "prelu" or arguments["slope"] is not None, "slope", "is missing; give prelu its slopes")
    arguments["slope_dtype"] = arguments["slope_dtype"] or arguments["dtype"]
    require_choice("slope_dtype", arguments["slope_dtype"], get_args(ActivationType))
    defaults = {"alpha": _DEFAULT_ALPHA.get(function), "beta": 0.5 if function == "hard_sigmoid" else None}
    for name, default in defaults.items():
        value = default if arguments[name] is None else arguments[name]
        arguments[name] = None if value is None else as_attribute(name, value)


@op(inputs={"x": "dtype", "slope": "slope_dtype"}, complete=_complete, elementwise=True)
def qactivation(
    x: Array,
    slope: Array | None = None,
    *,
    function: FunctionName,
    x_scale: float,
    x_zero_point: int,
    y_scale: float,
    y_zero_point: int,
    dtype: ActivationType,
    y_dtype: ActivationType = DERIVED,
    alpha: float | None = None,
    beta: float | None = None,
    approximate: Approximation = "none",
    slope_scale: Scale = 1.0,
    slope_zero_point: int = 0,
    slope_dtype: ActivationType = DERIVED,
    qmin: int = DERIVED,
    qmax: int = DERIVED,
    rules: Rules,
) -> Outputs:
    """Apply an activation function to a quantized tensor: the real function of its real values, rounded once.

    >>> grids = dict(x_scale=1.0, x_zero_point=0, y_scale=1 / 256, y_zero_point=0)
    >>> qactivation(x=[0, 1, 9], function="sigmoid", dtype="uint8", **grids).tolist()
    [128, 187, 255]
    """
    operand, grid = Operand.of("x", x, x_scale, x_zero_point), output_grid(y_scale, y_zero_point, y_dtype, qmin, qmax)
    real = np.ravel(f64(operand.steps) * f64(operand.scale))
    if slope is None:
        steps = settled_steps(Activation(function, alpha, beta or 0.0, approximate).terms, [real], grid.scale)
    else:
        scales = as_scale("slope_scale", slope_scale)
        slopes = (f64(slope) - as_tensor("slope_zero_point", slope_zero_point, slope_dtype)) * (
            scales.reshape(slope.shape) if scales.size > 1 else scales
        )
        spread = np.broadcast_to(slopes, x.shape).ravel()
        steps = settled_steps(lambda reals, values, factors: sloped(values, factors), [real, spread], grid.scale)
    codes = clamped(nearest(steps.reshape(x.shape), rules) + grid.zero_point, grid, rules)
    return {"y": Expected(codes.astype(y_dtype), unjudged=operand.steps < 0 if function == "rsqrt" else None)}
