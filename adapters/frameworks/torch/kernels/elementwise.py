from __future__ import annotations

from typing import Any

import numpy as np
import torch

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import Codes, input_of, operands, single
from qconform.adapters.frameworks.torch import get, put, select, using_threads
from qconform.adapters.frameworks.torch.kernels.decomposed import between_quantizers


def select_engine(call: Call, *, cuda: bool = False) -> None:
    supported_if(cuda or call.device == "cpu", "this quantized op has CPU kernels only")
    select(call, ops_only=True)


def other_types(call: Call) -> list[str]:
    """Beside 8-bit codes. The decomposed quantizers take plain tensors, and the quantized tensors have no 16 bits."""
    return ["int16"] if call.variant == "pt2e" else []


def tensor(call: Call, x: Codes, layout: str = "contiguous") -> torch.Tensor:
    codes = put(call, x.values)
    if layout == "channels_last":
        codes = codes.contiguous(memory_format=torch.channels_last)
    return torch._make_per_tensor_quantized_tensor(codes, x.scale, x.zero_point)


def _binary(call: Call, name: str, a: Array, b: Array, params: dict[str, Any]) -> Outputs:
    select_engine(call)
    first, second, y = operands(a, b, params, other_types(call))
    if call.variant == "pt2e":
        return between_quantizers(call, f"torch.{name}", getattr(torch, name), [first, second], y)
    supported_if(y.unclamped, "the only fused clamp is ReLU")
    call.using(binary_api(call, name, a, b))
    function = getattr(torch.ops.quantized, f"{name}_relu" if y.relu else name)
    inputs = [tensor(call, x, params["layout"]) for x in (first, second)]
    with using_threads(params["threads"]):
        return {"y": get(call, function(*inputs, y.scale, y.zero_point).int_repr())}


def binary_api(call: Call, name: str, a: Array, b: Array) -> str:
    kernel = "ATen"
    if call.variant == "qnnpack" and a.dtype == np.int8 and torch._C._is_xnnpack_enabled():  # not every build has it
        kernel = "XNNPACK"
    elif call.variant == "qnnpack" and a.dtype == np.uint8 and name == "add" and a.shape == b.shape:
        kernel = "QNNPACK"
    elif name == "mul":  # in some releases the two types work out their multipliers differently
        kernel = f"ATen {a.dtype}"
    return f"torch.ops.quantized.{name}, {kernel} kernel"


def qadd(call: Call, a: Array, b: Array, **params: Any) -> Outputs:
    return _binary(call, "add", a, b, params)


def qmul(call: Call, a: Array, b: Array, **params: Any) -> Outputs:
    return _binary(call, "mul", a, b, params)


def _scalar(call: Call, name: str, x: Array, params: dict[str, Any]) -> Outputs:
    select_engine(call)
    call.using(f"torch.ops.quantized.{name}.Scalar")
    function = getattr(torch.ops.quantized, f"{name}_relu" if params["relu"] else name).Scalar
    y = function(tensor(call, input_of(x, params)), single(params["scalar"]))
    grid = {"y_scale": np.asarray(y.q_scale(), np.float32), "y_zero_point": np.asarray(y.q_zero_point(), np.int32)}
    return {"y": get(call, y.int_repr()), **grid}


def qadd_scalar(call: Call, x: Array, **params: Any) -> Outputs:
    return _scalar(call, "add", x, params)


def qmul_scalar(call: Call, x: Array, **params: Any) -> Outputs:
    return _scalar(call, "mul", x, params)
