"""The operators of a .tflite file that has run, as ops of the reference. The file is NHWC, and the reference NCHW."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from qconform.adapters.api import Array, supported_if
from qconform.adapters.frameworks.litert.elementwise import binary_api
from qconform.adapters.frameworks.litert.inspection.file import ABSENT, ModelFile, Operator, names_of
from qconform.adapters.inspection import checks
from qconform.adapters.inspection.records import DEQUANTIZED, IN_FLOAT, MOVE, Check, Node, Tensor

#: Where the input, the weights and the bias are among an operator's inputs.
OPERANDS = {
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"], (0, 1, 2)),
    "TRANSPOSE_CONV": (2, 1, 3),
}

_NCHW = 0, 3, 1, 2
_ACTIVATIONS = names_of(schema.ActivationFunctionType)
_LIMITS = {"NONE": (None, None), "RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_MOVES = {
    *(
        "RESHAPE",
        "TRANSPOSE",
        "SQUEEZE",
        "EXPAND_DIMS",
        "SLICE",
        "STRIDED_SLICE",
        "SPLIT",
        "SPLIT_V",
        "GATHER",
        "SHAPE",
    ),
    *("PAD", "PADV2", "MIRROR_PAD", "PACK", "UNPACK", "TILE", "BROADCAST_TO", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
    *("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"),
}
_ROLES = {
    "FULLY_CONNECTED": "linear",
    "CONV_2D": "conv",
    "DEPTHWISE_CONV_2D": "conv",
    **dict.fromkeys(_LIMITS, "clamp"),
}


def _node(file: ModelFile, operator: Operator) -> Node:
    role = MOVE if operator.kernel in _MOVES else _ROLES.get(operator.kernel, operator.kernel.lower())
    if operator.kernel == "GATHER" and operator.inputs[0] in file.dequantized:
        role = "gather"
    if role == "quantize" and file.dtype(operator.inputs[0]) != "float32":
        role = "requantize"
    reads, writes = list(map(str, file.reads(operator))), list(map(str, operator.outputs))
    node = Node(operator.name, operator.kernel, role, reads, writes)
    for y in operator.outputs[:1]:
        if role != MOVE and y in file.values and (file.dtype(y) == "float32" or file.grid(y)[0].size == 1):
            node.output = file.tensor(y)
    return node


def float_nodes(file: ModelFile) -> list[Node]:
    return [_node(file, operator) for operator in file.operators]


def quantized_nodes(file: ModelFile, variant: str, delegated: set[int]) -> list[Node]:
    nodes = float_nodes(file)
    for node, operator in zip(nodes, file.operators, strict=True):
        if variant == "xnnpack" and delegated.isdisjoint(operator.outputs):
            node.variant, node.note = "builtin", "XNNPACK left it to the builtin kernel"
        if (
            "builtin" in (variant, node.variant)
            and operator.kernel == "MEAN"
            and not getattr(operator.options, "keepDims", False)
        ):
            node.variant = "reference"  # the optimized kernel needs the axes kept
        with node.describing():
            node.multiply_adds = _multiply_adds(file, operator)
            supported_if(is_quantized(file, operator), IN_FLOAT)
            supported_if(file.dequantized.isdisjoint(operator.inputs), DEQUANTIZED)
            if operator.kernel in _CHECKS:
                node.checks = _CHECKS[operator.kernel](_Layer(file, operator, node.variant or variant))
    return nodes


def hidden_nodes(file: ModelFile) -> list[Node]:
    """Of a subgraph that is not the main one."""
    nodes = float_nodes(file)
    where = f"the signature {file.label}, and only the first is run" if file.is_signature else f"the body {file.label}"
    for node, operator in zip(nodes, file.operators, strict=True):
        node.reads, node.writes, node.hidden, node.multiply_adds = [], [], True, _multiply_adds(file, operator)
        node.unchecked = f"it is in {where}" if is_quantized(file, operator) else IN_FLOAT
    return nodes


def is_quantized(file: ModelFile, operator: Operator) -> bool:
    return operator.kernel == "FAKE_QUANT" or any(map(file.is_quantized, (*operator.inputs, *operator.outputs)))


def _multiply_adds(file: ModelFile, operator: Operator) -> int:
    kernel = operator.kernel
    if not re.search("CONV|FULLY_CONNECTED|MATMUL|LSTM|RNN|SVDF", kernel):
        return 0
    x, w, y = (file.shape(index) for index in (*operator.inputs[:2], operator.outputs[0]))
    if "TRANSPOSE" in kernel:
        return math.prod(file.shape(operator.inputs[2])) * math.prod(w[:-1])
    if "CONV" in kernel:
        return math.prod(y) * math.prod(w[1:] if kernel == "CONV_2D" else w[:-1])
    if kernel == "FULLY_CONNECTED":
        return math.prod(y) * w[-1]
    if kernel == "BATCH_MATMUL":
        return math.prod(y) * x[-2 if getattr(operator.options, "adjX", False) else -1]
    matrices = (file.shape(index) for index in operator.inputs if index in file.constants)
    return math.prod(x[:-1]) * sum(math.prod(shape) for shape in matrices if len(shape) == 2)


@dataclass
class _Layer:
    file: ModelFile
    operator: Operator
    variant: str

    def input(self, position: int) -> Tensor:
        return self._codes(self.operator.inputs[position])

    @property
    def y(self) -> Tensor:
        return self._codes(self.operator.outputs[0])

    def _codes(self, index: int) -> Tensor:
        dtype = self.file.dtype(index)
        hybrid = "it quantizes its input on the fly, and the reference has that for linear layers only"
        supported_if(not dtype.startswith("float"), hybrid)
        supported_if(self.file.grid(index)[0].size, "its integers have no scale")
        return self.file.tensor(index)

    def bias(self) -> Array | None:
        index = self.operator.input(OPERANDS[self.operator.kernel][2])
        return None if index == ABSENT else self.file.value(index)

    def api(self, kind: str = "") -> str:
        return f"{self.operator.kernel}{kind}, {self.y.values.dtype}"

    @property
    def activation(self) -> str:
        return _ACTIVATIONS[getattr(self.operator.options, "fusedActivationFunction", 0)]

    def clamps(self, activation: str = "") -> dict[str, int]:
        """The codes at which an activation clamps. A limit that lies on a tie goes where these kernels put it."""
        activation, y, clamps = activation or self.activation, self.y, {}
        supported_if(activation in _LIMITS, f"{activation} is fused into it")
        limits = np.iinfo(y.values.dtype)
        for name, end in zip(("qmin", "qmax"), _LIMITS[activation], strict=True):
            if end is not None:
                steps = np.float32(end) / y.scale[0]
                away = np.trunc(float(steps) + np.copysign(0.5, end)) + y.zero_point[0]
                code = np.rint(steps + np.float32(y.zero_point[0])) if self.variant == "xnnpack" else away
                clamps[name] = int(np.clip(code, limits.min, limits.max))
        return clamps

    def window(self, sizes: Any, kernel: Any, dilation: Any = 1) -> dict[str, Any]:
        options = self.operator.options
        stride, same = [options.strideH, options.strideW], options.padding == schema.Padding.SAME
        padding = checks.same_padding(sizes, kernel, stride, dilation) if same else [0] * 4
        return {"stride": stride, "padding": padding, **self.clamps()}


def _convolution(layer: _Layer) -> list[Check]:
    x, options = layer.input(0).transposed(*_NCHW), layer.operator.options
    depthwise = layer.operator.kernel == "DEPTHWISE_CONV_2D"
    w, dilation = layer.input(1), [options.dilationHFactor, options.dilationWFactor]
    w = w.transposed(3, 0, 1, 2) if depthwise else w.transposed(*_NCHW)
    groups, window = (
        x.values.shape[1] // w.values.shape[1],
        layer.window(x.values.shape[2:], w.values.shape[2:], dilation),
    )
    api, y = layer.api(", grouped" * (groups > 1 and not depthwise)), layer.y.transposed(*_NCHW)
    return [checks.weighted("qconv2d", api, x, w, y, bias=layer.bias(), groups=groups, dilation=dilation, **window)]


def _transposed_convolution(layer: _Layer) -> list[Check]:
    x, w, y = layer.input(2).transposed(*_NCHW), layer.input(1).transposed(3, 0, 1, 2), layer.y.transposed(*_NCHW)
    window = layer.window(y.values.shape[2:], w.values.shape[2:])
    before = window["padding"][:2]
    spare = (np.array(x.values.shape[2:]) - 1) * window["stride"] + w.values.shape[2:] - before - y.values.shape[2:]
    window |= {"padding": [*before, *spare.clip(0).tolist()], "output_padding": (-spare).clip(0).tolist()}
    return [checks.weighted("qconv_transpose2d", layer.api(), x, w, y, bias=layer.bias(), **window)]


def _fully_connected(layer: _Layer) -> list[Check]:
    file, operator, w = layer.file, layer.operator, layer.input(1)
    supported_if(not getattr(operator.options, "weightsFormat", 0), "its weights are shuffled")
    if file.dtype(operator.inputs[0]) != "float32":
        api = layer.api(f", per {'channel' if np.size(w.scale) > 1 else 'tensor'}")
        return [checks.linear(api, layer.input(0), w, layer.y, bias=layer.bias(), **layer.clamps())]
    asymmetric = getattr(operator.options, "asymmetricQuantizeInputs", False) or layer.variant == "xnnpack"
    supported_if(asymmetric, "it quantizes its input symmetrically, and the reference has no such op")
    supported_if(layer.activation in ("NONE", "RELU"), f"{layer.activation} is fused into it")
    x, y, relu = file.value(operator.inputs[0]), file.value(operator.outputs[0]), layer.activation == "RELU"
    return [checks.dynamic("FULLY_CONNECTED, hybrid", x, w, y, bias=layer.bias(), relu=relu)]


def _batch_matmul(layer: _Layer) -> list[Check]:
    options = layer.operator.options
    a, b = (
        x.holding(x.values.swapaxes(-1, -2)) if getattr(options, adjoint, False) else x
        for x, adjoint in ((layer.input(0), "adjX"), (layer.input(1), "adjY"))
    )
    return [checks.matmul(layer.api(), a, b, layer.y)]


def _binary(op: str, layer: _Layer) -> list[Check]:
    a, b, y = layer.input(0), layer.input(1), layer.y
    api = binary_api(layer.variant, layer.operator.kernel, y.values.dtype.name, a.values.shape, b.values.shape)
    return [checks.check(op, api, y, **a.named("a"), **b.named("b"), **layer.clamps())]


def _pool(op: str, layer: _Layer) -> list[Check]:
    x, options = layer.input(0).transposed(*_NCHW), layer.operator.options
    kernel = [options.filterHeight, options.filterWidth]
    supported_if(x.grid("") == layer.y.grid(""), "its output has another grid than its input, which the op rules out")
    window = layer.window(x.values.shape[2:], kernel)
    return [checks.check(op, layer.api(), layer.y.transposed(*_NCHW), **x.named("x"), kernel=kernel, **window)]


def _mean(layer: _Layer) -> list[Check]:
    x, y = layer.input(0), layer.y
    axes = set((layer.file.value(layer.operator.inputs[1]).ravel() % x.values.ndim).tolist())
    supported_if(x.values.ndim == 4 and axes == {1, 2}, "the reference averages over height and width only")
    means = y.holding(y.values.reshape(len(x.values), -1, 1, 1))
    return [checks.check("qavg_pool2d", layer.api(), means, **x.transposed(*_NCHW).named("x"))]


def _concatenation(layer: _Layer) -> list[Check]:
    supported_if(layer.activation == "NONE", f"{layer.activation} is fused into it")
    parts = [layer.input(position) for position in range(len(layer.operator.inputs))]
    return checks.concatenation(layer.api(), parts, layer.y, getattr(layer.operator.options, "axis", 0))


def _conversion(op: str, layer: _Layer) -> list[Check]:
    file, (source,), (result,) = layer.file, layer.operator.inputs, layer.operator.outputs
    x, y, quantized = file.value(source), file.value(result), result if op == "quantize" else source
    if op == "quantize" and x.dtype.kind != "f":
        return [checks.requantization(f"QUANTIZE, {x.dtype} to {y.dtype}", layer.input(0), layer.y)]
    codes = layer.y if op == "quantize" else layer.input(0)
    kind = f"per {'channel' if np.size(codes.scale) > 1 else 'tensor'}{', 16-bit' * (codes.values.itemsize > 1)}"
    return [checks.conversion(op, f"{layer.operator.kernel}, {kind}", x, y, codes, file.axis(quantized))]


def _clamp(layer: _Layer) -> list[Check]:
    return [checks.requantization(layer.api(), layer.input(0), layer.y, **layer.clamps(layer.operator.kernel))]


_CHECKS: dict[str, Callable[[_Layer], list[Check]]] = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _convolution,
    "TRANSPOSE_CONV": _transposed_convolution,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "ADD": partial(_binary, "qadd"),
    "MUL": partial(_binary, "qmul"),
    "AVERAGE_POOL_2D": partial(_pool, "qavg_pool2d"),
    "MAX_POOL_2D": partial(_pool, "qmax_pool2d"),
    "MEAN": _mean,
    "CONCATENATION": _concatenation,
    "QUANTIZE": partial(_conversion, "quantize"),
    "DEQUANTIZE": partial(_conversion, "dequantize"),
    **dict.fromkeys(_LIMITS, _clamp),
}
