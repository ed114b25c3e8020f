from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.functions import fixed_grid, spans, unary
from qconform.adapters.arguments.unweighted import Codes, Output, input_of, output_of, same_grid, single
from qconform.adapters.frameworks.torch import get, put
from qconform.adapters.frameworks.torch.kernels.decomposed import between_quantizers
from qconform.adapters.frameworks.torch.kernels.elementwise import select_engine, tensor

_IN_QNNPACK = ("sigmoid", "tanh", "hard_sigmoid", "hard_swish")


def quantized_input(call: Call, x: Array, params: dict[str, Any]) -> tuple[torch.Tensor, Output]:
    source, y = unary(x, params)
    supported_if(y.dtype != "int16", "torch has no 16-bit quantized type")
    return tensor(call, source), y


def activation_api(variant: str, function: str, dtype: str) -> str:
    in_qnnpack = (variant, dtype) == ("qnnpack", "uint8") and function in _IN_QNNPACK
    return f"quantized {function}, {'QNNPACK' if in_qnnpack else 'ATen'} kernel"


def _on_own_grid(function: str, x: torch.Tensor, y: Output, params: dict[str, Any]) -> torch.Tensor:
    """The functions that choose the grid of their output."""
    if function == "gelu":
        supported_if(same_grid(Codes(np.empty(0), x.q_scale(), x.q_zero_point()), y), "gelu keeps its input's grid")
        return functional.gelu(x, approximate=params["approximate"])
    fixed_grid(function, y, -(function == "tanh"), 1)
    if function == "hard_sigmoid":
        return functional.hardsigmoid(x)
    return torch.tanh(x) if function == "tanh" else torch.sigmoid(x)


def _in_pt2e(call: Call, x: Array, slope: Array | None, function: str, params: dict[str, Any]) -> Outputs:
    functions: dict[str, Callable[..., torch.Tensor]] = {
        "sigmoid": torch.sigmoid,
        "tanh": torch.tanh,
        "hard_swish": functional.hardswish,
        "hard_sigmoid": functional.hardsigmoid,
        "gelu": lambda real: functional.gelu(real, approximate=params["approximate"]),
        "leaky_relu": lambda real: functional.leaky_relu(real, params["alpha"]),
        "prelu": functional.prelu,
        "elu": lambda real: functional.elu(real, params["alpha"]),
        "exp": torch.exp,
        "rsqrt": torch.rsqrt,
    }
    inputs = [input_of(x, params), *([] if slope is None else [_slopes(slope, x.shape, params)])]
    return between_quantizers(call, function, functions[function], inputs, output_of(params, ["int16"]))


def _slopes(slope: Array, shape: tuple[int, ...], params: dict[str, Any]) -> Codes:
    by_channel = slope.size == 1 or slope.shape == (*shape[1:2], *[1] * (len(shape) - 2))
    supported_if(by_channel, "prelu takes one slope a channel")
    supported_if(np.size(params["slope_scale"]) == 1, "prelu takes one scale for all slopes")
    return Codes(slope.ravel(), single(np.ravel(params["slope_scale"])[0]), params["slope_zero_point"])


def qactivation(call: Call, x: Array, slope: Array | None, function: str, **params: Any) -> Outputs:
    select_engine(call)
    if function == "hard_sigmoid":
        supported_if(params["alpha"] is None and params["beta"] == 0.5, "hardsigmoid has no alpha or beta")
    if call.variant == "pt2e":
        return _in_pt2e(call, x, slope, function, params)
    supported_if(function not in ("exp", "rsqrt"), f"torch has no quantized {function}")
    (codes, y), ops = quantized_input(call, x, params), torch.ops.quantized
    call.using(activation_api(call.variant, function, y.dtype))
    if slope is not None:
        supported_if(slope.dtype == x.dtype, "prelu takes slopes of the input's type")
        result = ops.prelu(codes, tensor(call, _slopes(slope, x.shape, params)), y.scale, y.zero_point)
    elif function == "leaky_relu":
        result = ops.leaky_relu(codes, params["alpha"], False, y.scale, y.zero_point)
    elif function == "elu":
        result = ops.elu(codes, y.scale, y.zero_point, params["alpha"])
    elif function == "hard_swish":
        result = ops.hardswish(codes, y.scale, y.zero_point)
    elif function == "sigmoid" and not spans(y, 0, 1):
        result = ops.sigmoid(codes, y.scale, y.zero_point)
    else:
        result = _on_own_grid(function, codes, y, params)
    return {"y": codes_on(call, result, y)}


def codes_on(call: Call, result: torch.Tensor, y: Output) -> Array:
    """The codes of a result, which must lie on the grid that the case names."""
    if (single(result.q_scale()), result.q_zero_point()) != (y.scale, y.zero_point):
        raise RuntimeError(f"torch chose scale {result.q_scale()} and zero point {result.q_zero_point()}")
    return get(call, result.int_repr())


def softmax_api(variant: str, y: Output) -> str:
    in_qnnpack = (variant, y.dtype) == ("qnnpack", "uint8") and spans(y, 0, 1)
    return f"torch.ops.quantized.softmax, {'QNNPACK' if in_qnnpack else 'ATen'} kernel"


def qsoftmax(call: Call, x: Array, axis: int, beta: float, log: bool, **params: Any) -> Outputs:
    select_engine(call)
    supported_if(beta == 1, "softmax has no beta")
    if call.variant == "pt2e":
        name, function = ("log_softmax", torch.log_softmax) if log else ("softmax", torch.softmax)
        return between_quantizers(
            call, name, lambda real: function(real, axis), [input_of(x, params)], output_of(params, ["int16"])
        )
    supported_if(not log, "torch has no quantized log-softmax")
    codes, y = quantized_input(call, x, params)
    call.using(softmax_api(call.variant, y))
    return {"y": codes_on(call, torch.ops.quantized.softmax(codes, axis, y.scale, y.zero_point), y)}


LAYER_NORM_API = "torch.ops.quantized.layer_norm"


def qlayer_norm(
    call: Call, x: Array, gamma: Array | None, beta: Array | None, axis: int, eps: float, **params: Any
) -> Outputs:
    select_engine(call)
    weight, bias = (None if values is None else put(call, values) for values in (gamma, beta))
    if call.variant == "pt2e":

        def normalized(real: torch.Tensor) -> torch.Tensor:
            return torch.nn.functional.layer_norm(real, x.shape[axis:], weight, bias, eps)

        return between_quantizers(call, "layer_norm", normalized, [input_of(x, params)], output_of(params, ["int16"]))
    codes, y = quantized_input(call, x, params)
    call.using(LAYER_NORM_API)
    result = torch.ops.quantized.layer_norm(codes, x.shape[axis:], weight, bias, eps, y.scale, y.zero_point)
    return {"y": codes_on(call, result, y)}
