"""Activation functions of a quantized tensor."""

from dataclasses import replace
from typing import get_args

import numpy as np

from qconform.reference.conventions.functions.activation import evaluation
from qconform.reference.conventions.functions.estimates import predicted
from qconform.reference.core.arguments import require, require_choice
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.expected import Outputs
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.grid import ActivationType, Scale, as_scale
from qconform.reference.tensors.kernels.activation import Activation, Approximation, FunctionName
from qconform.reference.tensors.kernels.arguments import as_attribute, complete_types
from qconform.reference.tensors.kernels.operands import Operand, output_grid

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
    slopes = None if slope is None else _slopes(slope, slope_scale, slope_zero_point, x.shape)
    if function == "leaky_relu":
        slopes = Operand(f32(np.sign(alpha or 0)), f32(abs(alpha or 1)), f32(0))
    codes = rules[evaluation](operand, Activation(function, alpha, beta or 0.0, approximate, slopes), grid, rules)
    return {"y": replace(predicted(codes, y_dtype), unjudged=operand.steps < 0 if function == "rsqrt" else None)}


def _slopes(codes: Array, scale: Scale, zero_point: int, shape: tuple[int, ...]) -> Operand:
    fits = codes.ndim <= len(shape) and all(m in (1, n) for m, n in zip(codes.shape[::-1], shape[::-1], strict=False))
    require(fits, "slope", f"has shape {list(codes.shape)}, which does not broadcast to {list(shape)}; make it agree")
    scales = as_scale("slope_scale", scale)
    require(scales.size in (1, codes.size), "slope_scale", f"has {scales.size} values; give one, or one for each slope")
    whole = Operand.of("slope", codes, 1.0, zero_point)
    return replace(whole, scale=scales.reshape(codes.shape if scales.size > 1 else ()))
