"""The operators of a .tflite file that has run, as nodes."""

from __future__ import annotations

import math
import re
from functools import partial

import numpy as np

from qconform.adapters.api import supported_if
from qconform.adapters.frameworks.litert.inspection.file import ModelFile, Operator
from qconform.adapters.frameworks.litert.inspection.formulas import FORMULAS
from qconform.adapters.frameworks.litert.inspection.kernels import CHECKS
from qconform.adapters.frameworks.litert.inspection.operands import LIMITS, Layer
from qconform.adapters.inspection.records import IN_FLOAT, MOVE, Node

_MOVES = {
    *("RESHAPE", "TRANSPOSE", "SQUEEZE", "EXPAND_DIMS", "SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "GATHER"),
    *("SHAPE", "PACK", "UNPACK", "TILE", "BROADCAST_TO", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "MIRROR_PAD", "FILL"),
    *("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "GATHER_ND", "REVERSE_V2", "DYNAMIC_UPDATE_SLICE", "ZEROS_LIKE"),
    *("READ_VARIABLE", "ASSIGN_VARIABLE", "VAR_HANDLE", "CALL_ONCE", "RANK"),
}
#: Their work is that of their bodies.
HOLDERS = ("WHILE", "IF", "STABLEHLO_COMPOSITE")
_ROLES = {
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D"], "conv"),
    **dict.fromkeys(["PAD", "PADV2"], "pad"),
    **dict.fromkeys(LIMITS, "clamp"),
    **dict.fromkeys([*_MOVES, *HOLDERS], MOVE),
    "FULLY_CONNECTED": "linear",
    "EMBEDDING_LOOKUP": "gather",
}


def _changes_grid(file: ModelFile, operator: Operator) -> bool:
    grids = [file.grid(at) for at in (*operator.inputs, *operator.outputs) if at >= 0 and file.is_plain(at)]
    grids = [grid for grid in grids if grid[0].size]
    return any(
        not np.allclose(np.r_[grid], np.r_[grids[0]], 1e-6, 0)
        for grid in grids
        if grid[0].size == 1 == grids[0][0].size
    )


def _node(file: ModelFile, operator: Operator) -> Node:
    role = _ROLES.get(operator.kernel, operator.kernel.lower())
    if operator.kernel == "GATHER" and operator.inputs[0] in file.constants:
        role = "gather"
    if role == "quantize" and file.dtype(operator.inputs[0]) != "float32":
        role = "requantize"
    if operator.kernel in _MOVES and role == MOVE and _changes_grid(file, operator):
        role = "requantize"
    reads = [] if operator.kernel == "SHAPE" else list(map(file.key, file.reads(operator)))
    node = Node(operator.name, operator.kernel, role, reads, list(map(file.key, operator.outputs)))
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
        with node.describing():
            node.multiply_adds = _multiply_adds(file, operator)
            supported_if(is_quantized(file, operator), IN_FLOAT)
            if node.role != MOVE:
                _describe(node, Layer(file, operator, node.variant or variant))
    return nodes


def _describe(node: Node, layer: Layer) -> None:
    check, formula = CHECKS.get(layer.operator.kernel), FORMULAS.get(layer.operator.kernel)
    node.describe(check and partial(check, layer), formula and partial(formula, layer))


def hidden_nodes(file: ModelFile, reason: str) -> list[Node]:
    """Of a subgraph that did not run."""
    nodes = float_nodes(file)
    for node, operator in zip(nodes, file.operators, strict=True):
        node.reads, node.writes, node.hidden, node.multiply_adds = [], [], True, _multiply_adds(file, operator)
        node.unchecked = reason if is_quantized(file, operator) else IN_FLOAT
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
