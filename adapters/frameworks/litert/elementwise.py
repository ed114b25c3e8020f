from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import Output, operands, output_of, restored, stored
from qconform.adapters.frameworks.litert.interpreter import run
from qconform.adapters.frameworks.litert.model import Operator, fed, options, result


def output_for(call: Call, params: dict[str, Any]) -> Output:
    """The output's grid, if the variant takes the case's types."""
    y = output_of(params, ["int16"])
    supported_if(
        call.variant != "xnnpack" or "int16" not in (params["dtype"], y.dtype), "XNNPACK takes 8-bit activations only"
    )
    for name in "abxy":
        shifted = np.any(params.get(f"{name}_zero_point", 0))
        supported_if(not shifted or (y.dtype if name == "y" else params["dtype"]) != "int16", "int16 has no zero point")
    return y


def fused_clamp(y: Output) -> Any:
    """The activation that has the output's clamps."""
    limits = np.iinfo(y.dtype)
    if (y.lowest, y.qmax) == (limits.min, limits.max):
        return ActivationFunctionType.NONE
    if (y.lowest, y.qmax) == (y.zero_point, limits.max):
        return ActivationFunctionType.RELU
    ends_at_six = abs(y.qmax - y.zero_point - 6 / y.scale) < 0.499
    supported_if(y.lowest == y.zero_point and ends_at_six, "these clamps are neither ReLU nor ReLU6")
    return ActivationFunctionType.RELU6


def _holds_one(a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether an operand is broadcast along the innermost loop."""
    inward = zip_longest(reversed(a), reversed(b), fillvalue=1)
    return next((1 in sizes for sizes in inward if sizes != (1, 1)), False)


def binary_api(variant: str, name: str, dtype: str, *shapes: Sequence[int]) -> str:
    own_loop = (variant, name, dtype) == ("builtin", "ADD", "int8") and _holds_one(*shapes)
    return f"{name}, {dtype}{', scalar broadcast' * own_loop}"


def _options(name: str, y: Output) -> Any:
    if name == "SQUARED_DIFFERENCE":
        return options("SquaredDifference")
    general = {} if name == "MUL" else {"potScaleInt16": False}  # as the converter writes it
    return options(name.title(), fusedActivationFunction=fused_clamp(y), **general)


def binary(
    call: Call, name: str, a: Array, b: Array, layout: str = "contiguous", threads: int = 1, **params: Any
) -> Outputs:
    y, (first, second, _) = output_for(call, params), operands(a, b, params, ["int16"])
    supported_if((a.size and b.size) or call.variant != "xnnpack", "XNNPACK takes no empty tensors")
    inputs = [fed(stored(x.values, layout), x.scale, x.zero_point) for x in (first, second)]
    output = result(np.broadcast_shapes(*(tuple(x.shape) for x in inputs)), y.dtype, y.scale, y.zero_point)
    operator = Operator(name, inputs, [output], _options(name, y))
    call.using(binary_api(call.variant, name, y.dtype, *(x.shape for x in inputs)))
    return {"y": restored(run(call, operator, threads=threads), layout)}


def qadd(call: Call, **arguments: Any) -> Outputs:
    return binary(call, "ADD", **arguments)


def qmul(call: Call, **arguments: Any) -> Outputs:
    return binary(call, "MUL", **arguments)


def qsub(call: Call, **arguments: Any) -> Outputs:
    return binary(call, "SUB", **arguments)


def qsquared_difference(call: Call, a: Array, b: Array, **params: Any) -> Outputs:
    supported_if(params["dtype"] == "int8", "SQUARED_DIFFERENCE takes int8 only")
    return binary(call, "SQUARED_DIFFERENCE", a, b, **params)
