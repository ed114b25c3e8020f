from __future__ import annotations

import itertools
from typing import Any

import megengine
import numpy as np
from megengine.core.tensor import dtype as dtypes
from megengine.module import quantized

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.functions import unary
from qconform.adapters.arguments.unweighted import Codes, Output, operands, restored, stored
from qconform.adapters.frameworks.megengine import get, put


def _type(call: Call, scale: float, zero_point: int, dtype: str) -> Any:
    if dtype == "uint8":
        supported_if(call.device == "cpu", "its CUDA kernels take qint8 only")
        return dtypes.quint8(scale, zero_point)
    supported_if(zero_point == 0, "qint8 has no zero point")
    return dtypes.qint8(scale)


def tensor(call: Call, x: Codes, layout: str = "contiguous") -> megengine.Tensor:
    return put(call, stored(x.values, layout).view(_type(call, x.scale, x.zero_point, x.values.dtype.name)))


def output_type(call: Call, y: Output) -> Any:
    supported_if(y.unclamped, "a kernel always uses the type's whole range")
    return _type(call, y.scale, y.zero_point, y.dtype)


def _kernel(*inputs: megengine.Tensor) -> str:
    """The vector kernels take equal shapes, or one operand with a single value or one for each channel."""
    shape = np.broadcast_shapes(*(x.shape for x in inputs))
    patterns = []
    for x in inputs:
        sizes = (1,) * (len(shape) - len(x.shape)) + tuple(x.shape)
        marks = ("1" if size == 1 else "n" for size, whole in zip(sizes, shape, strict=True) if whole != 1)
        patterns.append("".join(mark for mark, _ in itertools.groupby(marks)) or "n")
    return "vector" if "n" in patterns and set(patterns) <= {"n", "1", "n1", "1n1"} else "general"


def binary(call: Call, method: str, a: Array, b: Array, layout: str, threads: int, **params: Any) -> Outputs:
    implemented_if(threads == 1, "use several threads")
    first, second, y = operands(a, b, params)
    module = quantized.Elemwise(method, output_type(call, y))
    module.eval()
    inputs = [tensor(call, x, layout) for x in (first, second)]
    call.using(f"megengine.module.quantized.Elemwise, q{y.dtype}, {_kernel(*inputs)} kernel")
    return {"y": restored(get(call, module(*inputs)).view(y.dtype), layout)}


def qadd(call: Call, **arguments: Any) -> Outputs:
    return binary(call, "fuse_add_relu" if arguments["relu"] else "add", **arguments)


def qmul(call: Call, **arguments: Any) -> Outputs:
    supported_if(not arguments["relu"], "multiplication has no fused ReLU")
    return binary(call, "mul", **arguments)


def qsub(call: Call, **arguments: Any) -> Outputs:
    supported_if(not arguments["relu"], "subtraction has no fused ReLU")
    return binary(call, "sub", **arguments)


_METHODS = {"sigmoid": "sigmoid", "tanh": "tanh", "hard_swish": "h_swish", "exp": "exp"}


def qactivation(call: Call, x: Array, function: str, **params: Any) -> Outputs:
    supported_if(function in _METHODS, f"Elemwise has no quantized {function}")
    source, y = unary(x, params)
    supported_if(y.dtype != "int16", "Elemwise takes no 16-bit type")
    module = quantized.Elemwise(_METHODS[function], output_type(call, y))
    module.eval()
    codes = tensor(call, source)
    call.using(f"megengine.module.quantized.Elemwise, {_METHODS[function]}, q{y.dtype}")
    return {"y": get(call, module(codes)).view(y.dtype)}
