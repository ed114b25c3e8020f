"""XNNPACK's kernels are NHWC whatever `channels_last` says."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.kernels import Kernel
from qconform.adapters.frameworks.executorch.xnnpack import Graph, window

_NHWC, _NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def qlinear(call: Call, **arguments: Any) -> Outputs:
    kernel = Kernel(arguments, ["int4"])
    x, w = kernel.x.values, kernel.w.to("int8").values
    return {"y": _layer(call, kernel, "FullyConnected", x, w, [len(x), len(w)])}


def qconv2d(call: Call, **arguments: Any) -> Outputs:
    kernel = Kernel(arguments, ["int4"])
    w = kernel.w.to("int8").values
    sizes = (np.array(kernel.x.values.shape[2:]) + kernel.before + kernel.after - _reach(kernel)) // kernel.stride + 1
    if w.shape[1] == 1:
        return _convolution(call, kernel, "DepthwiseConv2d", w.transpose(1, 2, 3, 0), sizes, axis=3)
    return _convolution(call, kernel, "Conv2d", w.transpose(_NHWC), sizes)


def qconv_transpose2d(call: Call, **arguments: Any) -> Outputs:
    kernel = Kernel(arguments, ["int4"])
    supported_if(kernel.groups == 1 or not kernel.w.per_channel, "with a scale a channel, it takes one group only")
    w = kernel.w.to("int8").values
    filters = w.reshape(kernel.groups, -1, *w.shape[1:]).transpose(0, 2, 3, 4, 1)
    sizes = (np.array(kernel.x.values.shape[2:]) - 1) * kernel.stride + _reach(kernel) - kernel.before - kernel.after
    sizes += kernel.output_padding
    return _convolution(call, kernel, "ConvTranspose2d", filters.reshape(kernel.outputs, *filters.shape[2:]), sizes)


def _reach(kernel: Kernel) -> Array:
    return np.asarray((np.array(kernel.w.values.shape[2:]) - 1) * kernel.dilation + 1)


def _convolution(call: Call, kernel: Kernel, kind: str, w: Array, sizes: Array, axis: int = 0) -> Outputs:
    x = kernel.x.values.transpose(_NHWC)
    pairs = {"kernel": w.shape[1:3], "subsampling": kernel.stride, "dilation": kernel.dilation}
    fields = {
        **window((*kernel.before, *kernel.after), **pairs, adjustment=kernel.output_padding),
        "groups": kernel.groups,
        "group_input_channels": x.shape[3] // kernel.groups,
        "group_output_channels": kernel.outputs // kernel.groups,
    }
    return {"y": _layer(call, kernel, kind, x, w, [len(x), *sizes, kernel.outputs], axis, **fields).transpose(_NCHW)}


def _layer(
    call: Call, kernel: Kernel, kind: str, x: Array, w: Array, shape: Sequence[int], axis: int = 0, **fields: int
) -> Array:
    implemented_if(kernel.w_dtype != "int4", "pack 4-bit weights")
    supported_if(kernel.w.symmetric, "XNNPACK takes symmetric weights only")
    graph, y = Graph(), kernel.y
    operands = {
        "input1_id": graph.fed(x, kernel.x.scale, kernel.x.zero_point),
        "filter_id": graph.constant(w, kernel.w.scale, axis),
        "bias_id": graph.constant(kernel.integer_bias("XNNPACK takes an int32 bias only"), kernel.bias_scale),
    }
    call.using(f"XNN{kind}")
    clamps = (kernel.lowest, kernel.qmax) if kernel.relu or kernel.clamps else None
    return graph.run(call, kind, operands | fields, shape, y.dtype, y.scale, y.zero_point, clamps, kernel.threads)
