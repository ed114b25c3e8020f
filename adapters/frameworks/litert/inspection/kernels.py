"""The operators of a .tflite file as ops of the reference. The file is NHWC, and the reference NCHW."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from qconform.adapters.api import supported_if
from qconform.adapters.arguments.resize import TENSORFLOW_METHODS
from qconform.adapters.frameworks.litert.activation import OPERATORS, activation_api, softmax_api
from qconform.adapters.frameworks.litert.elementwise import binary_api
from qconform.adapters.frameworks.litert.inspection.file import ABSENT
from qconform.adapters.frameworks.litert.inspection.operands import LIMITS, NCHW, Layer
from qconform.adapters.frameworks.litert.reduction import reduction_api
from qconform.adapters.frameworks.litert.resize import resize_api
from qconform.adapters.inspection import checks
from qconform.adapters.inspection.records import Check, Tensor

#: Where the reference's input, output, forget and cell gates are among LiteRT's.
_GATES = (0, 3, 1, 2)


def _convolution(layer: Layer) -> list[Check]:
    x, options = layer.input(0).transposed(*NCHW), layer.operator.options
    depthwise = layer.operator.kernel == "DEPTHWISE_CONV_2D"
    w, dilation = layer.input(1), [options.dilationHFactor, options.dilationWFactor]
    w = w.transposed(3, 0, 1, 2) if depthwise else w.transposed(*NCHW)
    groups, window = (
        x.values.shape[1] // w.values.shape[1],
        layer.window(x.values.shape[2:], w.values.shape[2:], dilation),
    )
    api, y = layer.api(", grouped" * (groups > 1 and not depthwise)), layer.y.transposed(*NCHW)
    return [
        checks.weighted(
            "qconv2d", api, x, w, y, bias=layer.bias(), groups=groups, dilation=dilation, **window, **layer.clamps()
        )
    ]


def _transposed_convolution(layer: Layer) -> list[Check]:
    x, w, y = layer.input(2).transposed(*NCHW), layer.input(1).transposed(3, 0, 1, 2), layer.y.transposed(*NCHW)
    window = layer.transposed_window(x.values.shape[2:], w.values.shape[2:], y.values.shape[2:])
    return [checks.weighted("qconv_transpose2d", layer.api(), x, w, y, bias=layer.bias(), **window, **layer.clamps())]


def _fully_connected(layer: Layer) -> list[Check]:
    file, operator, w = layer.file, layer.operator, layer.input(1)
    supported_if(not getattr(operator.options, "weightsFormat", 0), "its weights are shuffled")
    if file.dtype(operator.inputs[0]) != "float32":
        api = layer.api(f", per {'channel' if np.size(w.scale) > 1 else 'tensor'}")
        return [checks.linear(api, layer.input(0), w, layer.y, bias=layer.bias(), **layer.clamps())]
    asymmetric = getattr(operator.options, "asymmetricQuantizeInputs", False) or layer.variant == "xnnpack"
    supported_if(asymmetric, "it quantizes its input symmetrically, and the reference has no such op")
    supported_if(file.dtype(operator.inputs[1]) == "int8", "its weights have another type")
    supported_if(layer.activation in ("NONE", "RELU"), f"{layer.activation} is fused into it")
    x, y, relu = file.value(operator.inputs[0]), file.value(operator.outputs[0]), layer.activation == "RELU"
    return [checks.dynamic("FULLY_CONNECTED, hybrid", x, w, y, bias=layer.bias(), relu=relu)]


def _batch_matmul(layer: Layer) -> list[Check]:
    options = layer.operator.options
    a, b = (
        x.holding(x.values.swapaxes(-1, -2)) if getattr(options, adjoint, False) else x
        for x, adjoint in ((layer.input(0), "adjX"), (layer.input(1), "adjY"))
    )
    return [checks.matmul(layer.api(), a, b, layer.y)]


def _binary(op: str, layer: Layer) -> list[Check]:
    a, b, y = layer.input(0), layer.input(1), layer.y
    api = binary_api(layer.variant, layer.operator.kernel, y.values.dtype.name, a.values.shape, b.values.shape)
    return [checks.check(op, api, y, **a.named("a"), **b.named("b"), **layer.clamps())]


def _pool(op: str, layer: Layer) -> list[Check]:
    x, options = layer.input(0).transposed(*NCHW), layer.operator.options
    kernel = [options.filterHeight, options.filterWidth]
    supported_if(x.grid("") == layer.y.grid(""), "its output has another grid than its input, which the op rules out")
    window = layer.window(x.values.shape[2:], kernel) | layer.clamps()
    return [checks.check(op, layer.api(), layer.y.transposed(*NCHW), **x.named("x"), kernel=kernel, **window)]


def _reduction(op: str, layer: Layer) -> list[Check]:
    x, y, keep_dims = layer.input(0), layer.y, bool(layer.option("keepDims"))
    axes = sorted(set((layer.plain(1).ravel() % x.values.ndim).tolist()))
    api = reduction_api(layer.variant, layer.operator.kernel, y.values.dtype.name, x.values.ndim, axes, keep_dims)
    return [checks.check(op, api, y, **x.named("x"), axes=axes, keep_dims=keep_dims)]


def _activation(function: str, layer: Layer) -> list[Check]:
    x, y, settings = layer.input(0), layer.y, dict[str, Any]()
    if function == "leaky_relu":
        settings = {"alpha": layer.option("alpha", 0.0)}
    elif function == "gelu":
        settings = {"approximate": "tanh" if layer.option("approximate") else "none"}
    elif function == "prelu":
        slope = layer.input(1)
        settings = {**slope.named("slope"), "slope_dtype": slope.values.dtype.name}
    api = activation_api(layer.variant, layer.operator.kernel, y.values.dtype.name, float(x.scale[0]))
    return [checks.unary("qactivation", api, x, y, function=function, **settings)]


def _softmax(layer: Layer) -> list[Check]:
    x, kernel = layer.input(0), layer.operator.kernel
    settings = {"beta": layer.option("beta", 1.0), "log": kernel == "LOG_SOFTMAX"}
    return [checks.unary("qsoftmax", softmax_api(kernel, x.values.dtype.name), x, layer.y, **settings)]


def _resize(mode: str, layer: Layer) -> list[Check]:
    x, y = layer.input(0).transposed(*NCHW), layer.y.transposed(*NCHW)
    flags = bool(layer.option("alignCorners")), bool(layer.option("halfPixelCenters"))
    methods = [
        key
        for key, own in TENSORFLOW_METHODS.items()
        if own == flags and (key[1] == "bilinear") == (mode == "bilinear")
    ]
    supported_if(methods, "it both aligns the corners and has half-pixel centres")
    rules = {"coordinates": methods[0][0]} | ({} if mode == "bilinear" else {"nearest_rule": methods[0][1]})
    api = resize_api(layer.variant, layer.operator.kernel, y.values.dtype.name, *flags)
    return [checks.check("qresize", api, y, **x.named("x"), mode=mode, size=list(y.values.shape[2:]), **rules)]


def _lstm(layer: Layer) -> list[Check]:
    """A model starts with its states at 0."""
    file, operator = layer.file, layer.operator
    absent = [operator.input(position) == ABSENT for position in range(24)]
    is_plain = not absent[1] and all(absent[position] for position in (9, 10, 11, 16, 17, 20, 21, 22, 23))
    supported_if(is_plain, "it has peepholes, a projection, a layer norm or coupled gates")
    supported_if(layer.activation == "TANH" and not layer.option("diagonalRecurrentTensors"), "its cell is another")
    w, r, bias = ([file.tensor(operator.inputs[first + gate]) for gate in _GATES] for first in (1, 5, 12))
    supported_if(all(np.size(gate.scale) == 1 for gate in (*w, *r)), "its weights have a scale a channel")
    x, y = (file.tensor(index) for index in (operator.inputs[0], operator.outputs[0]))
    x, y = (each if layer.option("timeMajor") else each.transposed(1, 0, 2) for each in (x, y))
    w_codes, r_codes, offsets = (np.concatenate([gate.values for gate in gates]) for gates in (w, r, bias))
    w_scale, r_scale = ([float(gate.scale[0]) for gate in gates] for gates in (w, r))
    clip = layer.option("cellClip", 0.0)
    if x.values.dtype == np.float32:
        supported_if(layer.option("asymmetricQuantizeInputs"), "it quantizes its input symmetrically")
        size = len(w_codes) // 4
        first, second = Tensor(w_codes, np.repeat(w_scale, size)), Tensor(r_codes, np.repeat(r_scale, size))
        return [checks.lstm(f"{operator.kernel}, hybrid", x.values, first, second, {"y": y.values}, bias=offsets)]
    hidden = [file.grid(index) for index in (operator.inputs[18], *operator.intermediates[4:5])]
    supported_if(all(np.array_equal(grid, (y.scale, y.zero_point)) for grid in hidden), "its state has its own grid")
    weights = {"w": w_codes, "r": r_codes, "bias": offsets, "w_scale": w_scale, "r_scale": r_scale}
    cell = {"cell_scale": float(file.grid(operator.inputs[19])[0][0]), "cell_clip": clip}
    return [checks.check("qlstm", layer.api(), y, **x.named("x"), **weights, **cell)]


def _concatenation(layer: Layer) -> list[Check]:
    supported_if(layer.activation == "NONE", f"{layer.activation} is fused into it")
    parts = [layer.input(position) for position in range(len(layer.operator.inputs))]
    return checks.concatenation(layer.api(), parts, layer.y, getattr(layer.operator.options, "axis", 0))


def _conversion(op: str, layer: Layer) -> list[Check]:
    file, (source,), (result,) = layer.file, layer.operator.inputs, layer.operator.outputs
    x, y, quantized = file.value(source), file.value(result), result if op == "quantize" else source
    if op == "quantize" and x.dtype.kind != "f":
        return [checks.requantization(f"QUANTIZE, {x.dtype} to {y.dtype}", layer.input(0), layer.y)]
    codes = layer.y if op == "quantize" else layer.input(0)
    kind = f"per {'channel' if np.size(codes.scale) > 1 else 'tensor'}{', 16-bit' * (codes.values.itemsize > 1)}"
    return [checks.conversion(op, f"{layer.operator.kernel}, {kind}", x, y, codes, file.axis(quantized))]


def _clamp(layer: Layer) -> list[Check]:
    return [checks.requantization(layer.api(), layer.input(0), layer.y, **layer.clamps(layer.operator.kernel))]


CHECKS: dict[str, Callable[[Layer], list[Check]]] = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _convolution,
    "TRANSPOSE_CONV": _transposed_convolution,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "ADD": partial(_binary, "qadd"),
    "MUL": partial(_binary, "qmul"),
    "AVERAGE_POOL_2D": partial(_pool, "qavg_pool2d"),
    "MAX_POOL_2D": partial(_pool, "qmax_pool2d"),
    "SUB": partial(_binary, "qsub"),
    "SQUARED_DIFFERENCE": partial(_binary, "qsquared_difference"),
    "MEAN": partial(_reduction, "qmean"),
    "SUM": partial(_reduction, "qsum"),
    **{name: partial(_activation, function) for function, (name, _) in OPERATORS.items()},
    **dict.fromkeys(["SOFTMAX", "LOG_SOFTMAX"], _softmax),
    "RESIZE_BILINEAR": partial(_resize, "bilinear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, "nearest"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    "CONCATENATION": _concatenation,
    "QUANTIZE": partial(_conversion, "quantize"),
    "DEQUANTIZE": partial(_conversion, "dequantize"),
    **dict.fromkeys(LIMITS, _clamp),
}
