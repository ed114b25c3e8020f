"""The operators of a .tflite file that the reference lacks, or has for other types, as ONNX's ops on real values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qconform.adapters.api import supported_if
from qconform.adapters.frameworks.litert.inspection.file import ABSENT
from qconform.adapters.frameworks.litert.inspection.operands import LIMITS, NCHW, Layer
from qconform.adapters.inspection.records import Formula, Tensor

#: The axes over which a kernel takes one range. XNNPACK runs a convolution of one pixel as a linear layer.
_IMAGE, _PIXEL, _ROW = (1, 2, 3), (1,), (-1,)
_ELEMENTWISE = {
    **{name.upper(): name for name in ("Add", "Sub", "Mul", "Div", "Abs", "Neg", "Sqrt", "Log", "Sin", "Cos", "Pow")},
    **{name.upper(): name for name in ("Equal", "Greater", "Less", "Floor", "Ceil", "Round", "Sign")},
    **dict.fromkeys(["RESHAPE", "SQUEEZE", "EXPAND_DIMS", "DEQUANTIZE"], "Identity"),
    **dict.fromkeys(["SELECT", "SELECT_V2"], "Where"),
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "GREATER_EQUAL": "GreaterOrEqual",
    "LESS_EQUAL": "LessOrEqual",
    "PRELU": "PRelu",
}


def _given(layer: Layer, position: int) -> Tensor | None:
    index = layer.operator.input(position)
    return None if index == ABSENT else layer.file.laid_out(index)


def _input(layer: Layer, position: int) -> Tensor:
    return layer.file.laid_out(layer.operator.inputs[position])


def _moved(x: Tensor, *axes: int) -> Tensor:
    """Transposed, with its scales."""
    scale, zero_point = (item.transpose(axes) if np.ndim(item) else item for item in (x.scale, x.zero_point))
    return Tensor(x.values.transpose(axes), scale, zero_point)


def _formula(op: str, layer: Layer, *inputs: Tensor | None, **attributes: Any) -> Formula:
    supported_if(layer.activation in LIMITS, f"{layer.activation} is fused into it")
    return Formula(
        op, list(inputs), layer.file.laid_out(layer.operator.outputs[0]), attributes, LIMITS[layer.activation]
    )


def _on_the_fly(layer: Layer, x: int, *ways: Sequence[int]) -> Sequence[Sequence[int]]:
    """These ways, if the input at this position is float and meets weights that are handed to the kernel as codes."""
    types = [layer.file.dtype(layer.operator.inputs[position]) for position in (x, 1)]
    return ways if types[0] == "float32" != types[1] else ()


def _elementwise(op: str, layer: Layer) -> Formula:
    count = 1 if op == "Identity" else len(layer.operator.inputs)
    return _formula(op, layer, *(_input(layer, position) for position in range(count)))


def _convolution(layer: Layer) -> Formula:
    x, w = _moved(_input(layer, 0), *NCHW), _input(layer, 1)
    w = _moved(w, 3, 0, 1, 2) if layer.operator.kernel == "DEPTHWISE_CONV_2D" else _moved(w, *NCHW)
    dilation = [layer.option("dilationHFactor"), layer.option("dilationWFactor")]
    window, groups = (
        layer.window(x.values.shape[2:], w.values.shape[2:], dilation),
        x.values.shape[1] // w.values.shape[1],
    )
    settings = {"strides": window["stride"], "pads": window["padding"], "dilations": dilation, "group": groups}
    formula = _formula("Conv", layer, x, w, _given(layer, 2), **settings)
    return replace(formula, y=_moved(formula.y, *NCHW), on_the_fly=_on_the_fly(layer, 0, _IMAGE, _PIXEL))


def _transposed_convolution(layer: Layer) -> Formula:
    x, w = _moved(_input(layer, 2), *NCHW), _moved(_input(layer, 1), 3, 0, 1, 2)
    y = _moved(layer.file.laid_out(layer.operator.outputs[0]), *NCHW)
    window = layer.transposed_window(x.values.shape[2:], w.values.shape[2:], y.values.shape[2:])
    settings = {"strides": window["stride"], "pads": window["padding"], "output_padding": window["output_padding"]}
    formula = _formula("ConvTranspose", layer, x, w, _given(layer, 3), **settings)
    return replace(formula, y=y, on_the_fly=_on_the_fly(layer, 2, _IMAGE))


def _fully_connected(layer: Layer) -> Formula:
    supported_if(not layer.option("weightsFormat"), "its weights are shuffled")
    x, w = _input(layer, 0), _input(layer, 1)
    rows = x.values.reshape(-1, w.values.shape[1])
    x = Tensor(rows, *(item.ravel() if np.ndim(item) else item for item in (x.scale, x.zero_point)))
    formula = _formula("Gemm", layer, x, w, _given(layer, 2), transB=1)
    return replace(formula, on_the_fly=_on_the_fly(layer, 0, _ROW))


def _batch_matmul(layer: Layer) -> Formula:
    a, b = (
        _moved(x, *range(x.values.ndim - 2), -1, -2) if layer.option(adjoint) else x
        for x, adjoint in ((_input(layer, 0), "adjX"), (_input(layer, 1), "adjY"))
    )
    return replace(_formula("MatMul", layer, a, b), on_the_fly=_on_the_fly(layer, 0, _ROW))


def _gather(layer: Layer) -> Formula:
    supported_if(not layer.option("batchDims"), "it has batch axes")
    table, ids = (1, 0) if layer.operator.kernel == "EMBEDDING_LOOKUP" else (0, 1)
    return _formula("Gather", layer, _input(layer, table), Tensor(layer.plain(ids)), axis=int(layer.option("axis")))


def _pad(layer: Layer) -> Formula:
    margins, fill = Tensor(layer.plain(1).T.ravel().astype(np.int64)), _given(layer, 2)
    return _formula("Pad", layer, _input(layer, 0), margins, *filter(None, [fill]))


def _reduction(op: str, layer: Layer) -> Formula:
    axes = Tensor(np.unique(layer.plain(1) % layer.plain(0).ndim).astype(np.int64))
    return _formula(op, layer, _input(layer, 0), axes, noop_with_empty_axes=1)


def _extreme(op: str, layer: Layer) -> Formula:
    return _formula(op, layer, Tensor(layer.plain(0)), axis=layer.plain(1).item())


def _pool(op: str, layer: Layer) -> Formula:
    x, kernel = _moved(_input(layer, 0), *NCHW), [layer.option("filterHeight"), layer.option("filterWidth")]
    window = layer.window(x.values.shape[2:], kernel)
    formula = _formula(op, layer, x, kernel_shape=kernel, strides=window["stride"], pads=window["padding"])
    return replace(formula, y=_moved(formula.y, *NCHW))


def _concatenation(layer: Layer) -> Formula:
    parts = (_input(layer, position) for position in range(len(layer.operator.inputs)))
    return _formula("Concat", layer, *parts, axis=int(layer.option("axis")))


FORMULAS: dict[str, Callable[[Layer], Formula]] = {
    **{name: partial(_elementwise, op) for name, op in _ELEMENTWISE.items()},
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D"], _convolution),
    **dict.fromkeys(["GATHER", "EMBEDDING_LOOKUP"], _gather),
    **dict.fromkeys(["PAD", "PADV2"], _pad),
    "TRANSPOSE_CONV": _transposed_convolution,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "REDUCE_MAX": partial(_reduction, "ReduceMax"),
    "REDUCE_MIN": partial(_reduction, "ReduceMin"),
    "ARG_MAX": partial(_extreme, "ArgMax"),
    "ARG_MIN": partial(_extreme, "ArgMin"),
    "AVERAGE_POOL_2D": partial(_pool, "AveragePool"),
    "MAX_POOL_2D": partial(_pool, "MaxPool"),
    "CONCATENATION": _concatenation,
    "SQUARE": lambda layer: _formula("Mul", layer, _input(layer, 0), _input(layer, 0)),
    "TRANSPOSE": lambda layer: _formula("Transpose", layer, _input(layer, 0), perm=layer.plain(1).tolist()),
    "L2_NORMALIZATION": lambda layer: _formula("LpNormalization", layer, _input(layer, 0)),
}
