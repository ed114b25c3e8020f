"""The oneDNN kernels that Paddle Inference's int8 passes insert, called one at a time.

Their scales are reciprocals: codes per unit. An op that is asked for oneDNN and has no such kernel would fall back to a
plain one, so each call checks that the kernel is registered.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle

from qconform.adapters.api import Array, Call, Outputs, Unavailable, implemented_if, supported_if
from qconform.adapters.arguments.unweighted import input_of, operands, output_of, restored, stored
from qconform.adapters.frameworks.paddle import get, put, require_onednn

_kernels = functools.cache(paddle.base.core._get_registered_phi_kernels)


def inverse(scale: float) -> float:
    return float(np.float32(1) / np.float32(scale))


def run(call: Call, name: str, inputs: Sequence[Any], **attributes: Any) -> Array:
    """`inputs` are arrays, and None for an optional one that is left out."""
    if f"(ONEDNN, ONEDNN, {inputs[0].dtype})" not in _kernels().get(name, []):
        raise Unavailable(f"this build of paddle has no oneDNN {name} for {inputs[0].dtype}")
    call.using(f"{name}, oneDNN")
    flat = [item for pair in {**attributes, "use_onednn": True}.items() for item in pair]
    before = paddle.get_flags("FLAGS_use_onednn")
    paddle.set_flags({"FLAGS_use_onednn": True})
    try:
        tensors = [None if x is None else put(call, x) for x in inputs]
        return get(call, getattr(paddle._legacy_C_ops, name)(*tensors, *flat))
    finally:
        paddle.set_flags(before)


def binary(call: Call, name: str, a: Array, b: Array, layout: str, threads: int, **params: Any) -> Outputs:
    require_onednn(call)
    first, second, y = operands(a, b, params)
    supported_if(not (first.zero_point or second.zero_point or y.zero_point), "these kernels have no zero points")
    supported_if(y.unclamped, "a kernel always uses the type's whole range")
    implemented_if(threads == 1, "use several threads")
    scales = {"scale_x": inverse(first.scale), "scale_y": inverse(second.scale), "scale_out": inverse(y.scale)}
    inputs = [stored(a, layout), stored(b, layout)]
    return {"y": restored(run(call, name, inputs, axis=-1, fuse_activation="relu" * y.relu, **scales), layout)}


def qadd(call: Call, **arguments: Any) -> Outputs:
    return binary(call, "fused_elementwise_add", **arguments)


def qmul(call: Call, **arguments: Any) -> Outputs:
    return binary(call, "fused_elementwise_mul", **arguments)


def qsub(call: Call, **arguments: Any) -> Outputs:
    return binary(call, "fused_elementwise_sub", **arguments)


def requantize(call: Call, x: Array, **params: Any) -> Outputs:
    require_onednn(call)
    source, y = input_of(x, params), output_of(params)
    supported_if(y.unclamped, "a kernel always uses the type's whole range")
    supported_if(x.dtype == "uint8" or not source.zero_point, "a signed input has no zero point")
    yields = "uint8" if source.zero_point or y.zero_point else x.dtype.name
    supported_if(y.dtype == yields, "the output is uint8 if there is a zero point, and otherwise of the input's type")
    scales = {"Scale_in": inverse(source.scale), "Scale_out": inverse(y.scale)}
    return {
        "y": run(call, "requantize", [x], Shift_in=float(source.zero_point), Shift_out=float(y.zero_point), **scales)
    }
