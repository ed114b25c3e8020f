"""Quantizers, layers and windows, as a QDQ model states them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from qconform.adapters.api import Array, supported_if
from qconform.adapters.arguments.formats import Quantizer
from qconform.adapters.arguments.kernels import Codes, Kernel
from qconform.adapters.graphs.builder import Graph


def dequantizer(graph: Graph, x: Array, quantizer: Quantizer) -> str:
    """A model cannot be fed the types that NumPy lacks, so those are stored in it, as weights are."""
    codes = graph.fed(x) if quantizer.dtype == quantizer.storage else graph.constant(x, quantizer.dtype)
    return graph.linear("DequantizeLinear", codes, x.shape, quantizer)


def fake_quantizer(graph: Graph, x: Array, quantizer: Quantizer) -> str:
    """The pair of nodes that one is exported as."""
    codes = graph.linear("QuantizeLinear", graph.fed(x), x.shape, quantizer)
    return graph.linear("DequantizeLinear", codes, x.shape, quantizer)


def real_operands(graph: Graph, kernel: Kernel, x: Codes, w: Codes, axis: int, constant: bool) -> list[str]:
    """A layer's input, its weights with their channels on `axis`, and its bias if it has one."""
    inputs = [
        graph.dequantized(x.values, x.scale, x.zero_point),
        graph.dequantized(w.values, w.scale, w.zero_point, axis if w.per_channel else None, constant=constant),
    ]
    if kernel.bias is not None:
        inputs.append(graph.dequantized(kernel.bias, kernel.bias_scale, 0, 0 if w.per_channel else None, constant=True))
    elif kernel.float_bias is not None:
        inputs.append(graph.constant(kernel.float_bias))
    return inputs


def resized(graph: Graph, image: str, shape: Sequence[int], params: dict[str, Any], layout: str) -> str:
    """`shape` is the image's in NCHW."""
    factor, order = params["factor"], [0, 2, 3, 1] if layout == "channels_last" else [0, 1, 2, 3]
    if factor:
        scales = np.array([1, 1, *factor], np.float32)
        agrees = np.floor(scales * np.array(shape, np.float32))[2:].tolist() == params["size"]
        supported_if(agrees, "it rounds length times factor to float32 first, which gives another size")
        extent = [None, graph.constant(scales[order])]
    else:
        extent = [None, None, graph.constant(np.array([*shape[:2], *params["size"]], np.int64)[order])]
    rules = {"coordinate_transformation_mode": params["coordinates"], "nearest_mode": params["nearest_rule"]}
    return graph.node("Resize", image, *extent, mode=params["mode"].removeprefix("bi"), **rules)


def convolution_window(kernel: Kernel) -> dict[str, Any]:
    pads = (*kernel.before, *kernel.after)
    return {"strides": kernel.stride, "pads": pads, "dilations": kernel.dilation, "group": kernel.groups}


def pooling_window(params: dict[str, Any]) -> dict[str, Any]:
    window = {"kernel_shape": params["kernel"], "strides": params["stride"], "pads": params["padding"]}
    return window | {"ceil_mode": int(params["ceil_mode"])}
