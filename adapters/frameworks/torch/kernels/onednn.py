"""The integer kernels that PT2E's x86 lowering puts in a graph. They take plain tensors, and a float bias."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.kernels import Kernel, as_codes
from qconform.adapters.drivers.releases import is_before
from qconform.adapters.frameworks.torch import get, put, using_threads

_SMALLEST_SCALE = 2.0**-12


def linear(call: Call, kernel: Kernel) -> Outputs:
    x, w, after_weights = _operands(call, kernel)
    call.using("torch.ops.onednn.qlinear_pointwise")
    packed = torch.ops.onednn.qlinear_prepack(w, list(x[0].shape))
    return _apply(call, kernel, torch.ops.onednn.qlinear_pointwise, *x, packed, *after_weights)


def convolution(call: Call, kernel: Kernel) -> Outputs:
    (codes, *grid), w, after_weights = _operands(call, kernel)
    geometry = kernel.stride, kernel.symmetric_padding(), kernel.dilation, kernel.groups
    function = getattr(torch.ops.onednn, "qconv2d_pointwise" if is_before("torch", "2.8") else "qconv_pointwise")
    call.using(f"torch.ops.onednn.qconv_pointwise, {'depthwise' if kernel.depthwise else 'dense'}")
    packed = torch.ops.onednn.qconv_prepack(w, after_weights[0], *grid, *geometry, list(codes.shape))
    codes = codes.contiguous(memory_format=torch.channels_last)  # the lowering does so for every convolution
    return _apply(call, kernel, function, codes, *grid, packed, *after_weights, *geometry)


def linear_of_floats(
    call: Call, x: Array, w: Array, w_scale: Any, bias: Array | None, qmax: int, relu: bool
) -> Outputs:
    """The decomposed ops choose the input's grid, with the settings of the x86 quantizer."""
    call.using("quantized_decomposed.choose_qparams and torch.ops.onednn.qlinear_pointwise")
    ops, values = torch.ops.quantized_decomposed, put(call, x)
    grid = ops.choose_qparams.tensor(values, 0, qmax, _SMALLEST_SCALE, torch.uint8)
    codes = ops.quantize_per_tensor.tensor(values, *grid, 0, qmax, torch.uint8)
    packed = torch.ops.onednn.qlinear_prepack(put(call, w), list(x.shape))
    output: tuple[Any, ...] = 1.0, 0, torch.float32, "relu" if relu else "none", [], ""
    y = torch.ops.onednn.qlinear_pointwise.tensor(codes, *grid, packed, *_after_weights(call, w_scale, bias), *output)
    return {"y": get(call, y)}


def _after_weights(call: Call, w_scale: Any, bias: Array | None) -> list[Any]:
    """The weights' scales and zero points, and the bias."""
    scales = np.array(w_scale, np.float32, ndmin=1)
    return [None if part is None else put(call, part) for part in (scales, np.zeros_like(scales, np.int64), bias)]


def _operands(call: Call, kernel: Kernel) -> tuple[list[Any], torch.Tensor, list[Any]]:
    """The input with its grid; the weights; and their grid with the bias. The x86 quantizer chooses these types."""
    supported_if(kernel.w.symmetric, "oneDNN takes symmetric weights only")
    x, w = kernel.x.to("uint8"), kernel.w.to("int8")
    after_weights = _after_weights(call, w.scale, kernel.real_bias)
    return [put(call, x.values), float(x.scale), int(x.zero_point)], put(call, w.values), after_weights


def _apply(call: Call, kernel: Kernel, function: Any, *operands: Any) -> Outputs:
    y = kernel.y.to("uint8")
    with using_threads(kernel.threads):
        codes = function(*operands, float(y.scale), int(y.zero_point), None, "relu" if kernel.relu else "none", [], "")
    return {"y": as_codes(get(call, codes), kernel.y.dtype)}
