from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from qconform.adapters.api import Call, Outputs, supported_if
from qconform.adapters.arguments import unweighted
from qconform.adapters.arguments.kernels import Codes, Kernel, as_codes
from qconform.adapters.frameworks.torch import get, put, select, using_threads
from qconform.adapters.frameworks.torch.kernels import onednn
from qconform.adapters.frameworks.torch.kernels.decomposed import between_quantizers

_LIBRARIES = {"x86": "FBGEMM", "fbgemm": "FBGEMM", "onednn": "oneDNN", "qnnpack": "QNNPACK"}


def qlinear(call: Call, **arguments: Any) -> Outputs:
    kernel = _kernel(call, arguments)
    if call.variant == "pt2e":
        return onednn.linear(call, kernel)
    library = _LIBRARIES[call.variant]
    supported_if(library != "oneDNN" or kernel.w.symmetric, "oneDNN takes symmetric weights only")
    dtype = kernel.x.dtype if library == "oneDNN" else "uint8"
    call.using(linear_api(call, dtype, int(kernel.x.zero_point), kernel.w.per_channel))
    packed = torch.ops.quantized.linear_prepack(*_weights_and_bias(call, kernel, 0))
    return _apply(call, kernel, "linear", packed, dtype)


def qconv2d(call: Call, **arguments: Any) -> Outputs:
    kernel = _kernel(call, arguments)
    if call.variant == "pt2e":
        return onednn.convolution(call, kernel)
    geometry = kernel.stride, kernel.symmetric_padding(), kernel.dilation, kernel.groups
    library = _convolution_library(call, kernel)
    call.using(convolution_api(library, kernel.depthwise, kernel.w.per_channel))
    packed = torch.ops.quantized.conv2d_prepack(*_weights_and_bias(call, kernel, 0), *geometry)
    return _apply(call, kernel, "conv2d", packed)


def qconv_transpose2d(call: Call, **arguments: Any) -> Outputs:
    kernel = _kernel(call, arguments)
    supported_if(not kernel.relu, "conv_transpose2d has no fused ReLU")
    supported_if(call.variant == "qnnpack" or not kernel.w.per_channel, "only QNNPACK takes a scale a channel here")
    geometry = kernel.stride, kernel.symmetric_padding(), kernel.output_padding, kernel.dilation, kernel.groups
    library = _convolution_library(call, kernel)
    supported_if(library != "oneDNN" or not any(kernel.output_padding), "oneDNN takes no output padding")
    call.using(f"torch.ops.quantized.conv_transpose2d, {library}")
    packed = torch.ops.quantized.conv_transpose2d_prepack(*_weights_and_bias(call, kernel, 1), *geometry)
    return _apply(call, kernel, "conv_transpose2d", packed)


def qbatch_matmul(call: Call, **arguments: Any) -> Outputs:
    kernel = _kernel(call, arguments)
    supported_if(kernel.bias is None and not kernel.relu, "matmul has no bias and no fused ReLU")
    supported_if(not kernel.w.per_channel, "matmul takes operands with one scale only")
    a, b, y = kernel.x, kernel.w.to(kernel.x.dtype), unweighted.output_of(arguments)
    if call.variant == "pt2e":
        operands = [unweighted.Codes(x.values, float(x.scale), int(x.zero_point)) for x in (a, b)]
        return between_quantizers(call, "torch.matmul", torch.matmul, operands, y)
    has_ruy = "USE_RUY_QMATMUL" in torch.__config__.show()
    supported_if(not has_ruy or a.values.shape[:-2] == b.values.shape[:-2], "with Ruy, matmul does not broadcast")
    call.using(f"torch.ops.quantized.matmul, {'Ruy' if has_ruy else 'in float32'}")
    with using_threads(kernel.threads):
        codes = torch.ops.quantized.matmul(_tensor(call, a), _tensor(call, b), y.scale, y.zero_point)
    return {"y": get(call, codes.int_repr())}


def _kernel(call: Call, arguments: dict[str, Any]) -> Kernel:
    supported_if(call.device == "cpu", "the quantized engines are CPU libraries")
    select(call, ops_only=True)
    kernel = Kernel(arguments)
    kernel.require_whole_range()
    return kernel


def linear_api(call: Call, dtype: str, x_zero_point: int, per_channel: bool) -> str:
    kind = dtype + " with a zero point" * (dtype == "int8" and x_zero_point != 0)
    return _api("linear", _LIBRARIES[call.variant], kind, per_channel)


def convolution_api(library: str, depthwise: bool, per_channel: bool) -> str:
    return _api("conv2d", library, "depthwise" if depthwise else "dense", per_channel)


def _api(name: str, library: str, onednn_kind: str, per_channel: bool) -> str:
    kind = onednn_kind if library == "oneDNN" else "per channel" if per_channel else "per tensor"
    return f"torch.ops.quantized.{name}, {library}, {kind}"


def _convolution_library(call: Call, kernel: Kernel) -> str:
    supported_if(call.variant != "onednn" or kernel.w.symmetric, "oneDNN takes symmetric weights only")
    return convolution_library(call, kernel.groups, kernel.w.symmetric, kernel.output_padding)


def convolution_library(call: Call, groups: int, symmetric: bool, output_padding: Sequence[int]) -> str:
    """The x86 engine chooses by the rule of `should_use_onednn_quant`, in torch's OnednnUtils.h."""
    if call.variant == "x86" and sys.platform == "linux" and torch.cpu._is_vnni_supported():
        if groups <= 100 and symmetric and not any(output_padding):
            return "oneDNN"
    return _LIBRARIES[call.variant]


def _tensor(call: Call, codes: Codes, axis: int = 0) -> torch.Tensor:
    values = put(call, codes.values)
    if codes.per_channel:
        scales, zero_points = put(call, codes.scale).double(), put(call, codes.zero_point).long()
        return torch._make_per_channel_quantized_tensor(values, scales, zero_points, axis)
    return torch._make_per_tensor_quantized_tensor(values, float(codes.scale), int(codes.zero_point))


def _weights_and_bias(call: Call, kernel: Kernel, axis: int) -> tuple[torch.Tensor, torch.Tensor | None]:
    bias = kernel.real_bias
    return _tensor(call, kernel.w.to("int8"), axis), None if bias is None else put(call, bias)


def _apply(call: Call, kernel: Kernel, name: str, weights: Any, dtype: str = "uint8") -> Outputs:
    x, y = _tensor(call, kernel.x.to(dtype)), kernel.y.to(dtype)
    if kernel.channels_last:
        x = x.contiguous(memory_format=torch.channels_last)
    function = getattr(torch.ops.quantized, f"{name}_relu" if kernel.relu else name)
    with _integer_only(kernel.threads):
        codes = function(x, weights, float(y.scale), int(y.zero_point))
    return {"y": as_codes(get(call, codes.int_repr()), kernel.y.dtype)}


@contextmanager
def _integer_only(threads: int) -> Iterator[None]:
    """Run on so many threads, and fail if torch falls back to float, for which it has to dequantize."""
    with using_threads(threads), torch.autograd.profiler_legacy.profile() as profile:
        yield
    if any(event.name == "aten::dequantize" for event in profile.function_events):
        raise RuntimeError("torch dequantized an operand, so no integer kernel ran")


def integer_matmul(call: Call, **arguments: Any) -> Outputs:
    """The product behind torchao's int8 layers."""
    kernel = Kernel.of_sums(arguments)
    a, b = kernel.x.to("int8"), kernel.w.to("int8")
    supported_if(a.symmetric and b.symmetric, "torch._int_mm has no zero points")
    supported_if(a.values.ndim == b.values.ndim == 2, "torch._int_mm takes single matrices only")
    tiled = len(a.values) > 16 and not any(size % 8 for size in b.values.shape)
    supported_if(call.device == "cpu" or tiled, "on CUDA, torch._int_mm takes over 16 rows, and other sizes in eights")
    call.using("torch._int_mm")
    with using_threads(kernel.threads):
        return {"y": get(call, torch._int_mm(put(call, a.values), put(call, b.values)))}
