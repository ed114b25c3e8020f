from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import Output, operands, restored, stored
from qconform.adapters.frameworks.litert.interpreter import run
from qconform.adapters.frameworks.litert.model import Operator, fed, options, result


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


def _binary(call: Call, kind: str, a: Array, b: Array, layout: str, threads: int, **params: Any) -> Outputs:
    first, second, y = operands(a, b, params)
    supported_if((a.size and b.size) or call.variant != "xnnpack", "XNNPACK takes no empty tensors")
    inputs = [fed(stored(x.values, layout), x.scale, x.zero_point) for x in (first, second)]
    output = result(np.broadcast_shapes(*(tuple(x.shape) for x in inputs)), y.dtype, y.scale, y.zero_point)
    operator = Operator(kind.upper(), inputs, [output], options(kind, fusedActivationFunction=fused_clamp(y)))
    call.using(binary_api(call.variant, operator.name, y.dtype, *(x.shape for x in inputs)))
    return {"y": restored(run(call, operator, threads=threads), layout)}


def qadd(call: Call, **arguments: Any) -> Outputs:
    return _binary(call, "Add", **arguments)


def qmul(call: Call, **arguments: Any) -> Outputs:
    return _binary(call, "Mul", **arguments)
