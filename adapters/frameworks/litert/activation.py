from __future__ import annotations

import math
from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.functions import fixed_grid, unary
from qconform.adapters.arguments.unweighted import Codes, Output
from qconform.adapters.frameworks.litert.interpreter import run
from qconform.adapters.frameworks.litert.model import Operator, constant, fed, options, result

#: Each function's operator, and the types that it takes.
OPERATORS = {
    "sigmoid": ("LOGISTIC", "int8 uint8 int16"),
    "tanh": ("TANH", "int8 uint8 int16"),
    "hard_swish": ("HARD_SWISH", "int8 uint8"),
    "gelu": ("GELU", "int8 uint8 int16"),
    "leaky_relu": ("LEAKY_RELU", "int8 uint8 int16"),
    "prelu": ("PRELU", "int8 uint8 int16"),
    "elu": ("ELU", "int8"),
    "exp": ("EXP", "int8 int16"),
    "rsqrt": ("RSQRT", "int8 int16"),
}
_IN_XNNPACK = ("LOGISTIC", "TANH", "LEAKY_RELU", "ELU")


def activation_api(variant: str, name: str, dtype: str, x_scale: float) -> str:
    """The builtin 16-bit sigmoid and tanh have another kernel for an input with 3 or, for tanh, 4 integer bits."""
    powers = {"LOGISTIC": [-12], "TANH": [-12, -11]}.get(name, []) if (variant, dtype) == ("builtin", "int16") else []
    is_power = any(abs(math.log2(x_scale) - power) < 1e-3 for power in powers)
    return f"{name}, {dtype}{', power-of-two scale' * is_power}"


def require_symmetric(name: str, *grids: Codes | Output) -> None:
    supported_if(not any(grid.zero_point for grid in grids), f"{name} takes int16 without zero points")


def _require_in_xnnpack(name: str, x: Codes, y: Output, alpha: float) -> None:
    supported_if(name in _IN_XNNPACK and y.dtype != "int16", f"XNNPACK leaves {y.dtype} {name} to the builtin kernel")
    if name == "LEAKY_RELU":
        ratios = (x.scale / y.scale, abs(alpha) * x.scale / y.scale)
        supported_if(all(2**-8 <= ratio < 128 for ratio in ratios), "XNNPACK takes multipliers from 1/256 to 128")


def qactivation(call: Call, x: Array, slope: Array | None, function: str, **params: Any) -> Outputs:
    supported_if(function in OPERATORS, f"it has no operator for {function}")
    (name, types), (source, y) = OPERATORS[function], unary(x, params)
    supported_if(y.dtype in types.split(), f"{name} takes no {y.dtype}")
    if y.dtype == "int16":
        require_symmetric(name, source, y)
    if call.variant == "xnnpack":
        _require_in_xnnpack(name, source, y, params["alpha"])
    inputs, settings = [fed(*source)], None
    if function in ("sigmoid", "tanh"):
        # An 8-bit table takes any grid, but the builtin LOGISTIC refuses it.
        if y.dtype == "int16" or (function == "sigmoid" and call.variant != "xnnpack"):
            fixed_grid(name, y, -(y.dtype == "int16"), 1)
    elif function == "hard_swish":
        supported_if(source.scale < 128 * y.scale, f"{name} takes an input scale below 128 times the output's")
    elif function == "gelu":
        settings = options("Gelu", approximate=params["approximate"] == "tanh")
    elif function == "leaky_relu":
        settings = options("LeakyRelu", alpha=params["alpha"])
    elif function == "elu":
        supported_if(params["alpha"] == 1, f"{name} has no alpha")
    elif function == "rsqrt":
        supported_if(np.all(x >= source.zero_point), f"{name} refuses negative values")
    elif slope is not None:
        supported_if(np.size(params["slope_scale"]) == 1, f"{name} takes one scale for all slopes")
        supported_if(slope.dtype == y.dtype.replace("16", "8"), f"{name} takes 8-bit slopes with the input's sign")
        inputs.append(constant(slope, params["slope_scale"], params["slope_zero_point"]))
    call.using(activation_api(call.variant, name, y.dtype, source.scale))
    return {"y": run(call, Operator(name, inputs, [result(x.shape, y.dtype, y.scale, y.zero_point)], settings))}


def softmax_api(name: str, dtype: str) -> str:
    return f"{name}, {dtype}"


def qsoftmax(call: Call, x: Array, axis: int, beta: float, log: bool, **params: Any) -> Outputs:
    name, (source, y) = "LOG_SOFTMAX" if log else "SOFTMAX", unary(x, params, wider="" if log else "int16")
    supported_if(axis in (-1, x.ndim - 1), f"{name} works along the last axis")
    if log:
        supported_if(beta == 1 and y.dtype != "int16", f"{name} has no beta, and takes no int16")
        fixed_grid(name, y, -255 / 16, 1 / 16)
    elif x.dtype == "int16":
        require_symmetric(name, source)
        fixed_grid(name, y, -1, 1)
    elif (call.variant, y.dtype) != ("builtin", "uint8"):  # that kernel takes any grid
        fixed_grid(name, y, 0, 1)
    settings = None if log else options("Softmax", beta=beta)
    call.using(softmax_api(name, x.dtype.name))
    return {"y": run(call, Operator(name, [fed(*source)], [result(x.shape, y.dtype, y.scale, y.zero_point)], settings))}
