"""The layers of an ONNX graph that has run: integer kernels, and float ops that stand between quantizers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx

from qconform.adapters.api import Array, supported_if
from qconform.adapters.frameworks.onnxruntime.inspection import dynamic
from qconform.adapters.frameworks.onnxruntime.inspection.graph import Wiring, attributes
from qconform.adapters.frameworks.onnxruntime.inspection.kernels import CHECKS, Operands
from qconform.adapters.frameworks.onnxruntime.inspection.regions import MOVES, Regions, is_quantized_op, multiply_adds
from qconform.adapters.inspection.checks import conversion
from qconform.adapters.inspection.records import DEQUANTIZED, IN_FLOAT, MOVE, Check, Node, Tensor

_ROLES = {
    **dict.fromkeys(["Gemm", "MatMul", "DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat"], "linear"),
    "DynamicQuantizeLSTM": "lstm",
    **dict.fromkeys(["Relu", "Clip"], "clamp"),
    "BatchNormalization": "batch_norm",
    "QuantizeLinear": "quantize",
    "DequantizeLinear": "dequantize",
}
#: The domain of the float kernels whose tensors have their channels in blocks.
_IN_BLOCKS = "com.microsoft.nchwc"
#: Where the codes of each operand and the scale of the output are among an integer kernel's inputs, and its bias.
_PLACES = {"QLinearConv": ((0, 3), 6, 8), "QGemm": ((0, 3), 7, 6)}


def _plain(op: str) -> str:
    """The float op that a kernel stands for."""
    return "Gemm" if op == "QGemm" else op.removeprefix("QLinear").removeprefix("Nhwc").removeprefix("Fused")


def _node(wiring: Wiring, proto: onnx.NodeProto) -> Node:
    op, y = _plain(proto.op_type), wiring.values.get(proto.output[0])
    moves = op in MOVES or (y is not None and y.dtype == np.int64 and not op.startswith("Arg"))
    role = MOVE if moves else _ROLES.get(op, op.lower())
    output = None if y is None or moves or proto.domain == _IN_BLOCKS else Tensor(y)
    return Node(proto.name, proto.op_type, role, wiring.reads(proto), list(proto.output), output)


def float_nodes(wiring: Wiring) -> list[Node]:
    return [_node(wiring, proto) for proto in wiring.nodes]


def quantized_nodes(wiring: Wiring, regions: Regions) -> list[Node]:
    reader = _Reader(wiring, regions)
    return [reader.node(proto) for proto in wiring.nodes]


class _Reader:
    """Takes the nodes in order, since a tensor's grid and layout follow from the nodes before it."""

    def __init__(self, wiring: Wiring, regions: Regions) -> None:
        self.wiring, self._quantized = wiring, regions.quantized
        self._grids: dict[str, Tensor] = {}
        self._channels_last: set[str] = set()
        #: By output, each float op that stands between quantizers, and the nodes that follow it up to the second.
        self._tails = {proto.output[0]: tail for proto in wiring.nodes if (tail := self._tail(proto))}
        self._absorbed = {proto.output[0] for tail in self._tails.values() for proto in tail} | dynamic.parts(wiring)

    def node(self, proto: onnx.NodeProto) -> Node:
        node, name = _node(self.wiring, proto), proto.output[0]
        self._follow_layout(proto)
        readers = self.wiring.readers(name)
        feeds_layers = name not in self.wiring.outputs and all(item.output[0] in self._tails for item in readers)
        if name in self._absorbed or (node.role == "dequantize" and feeds_layers):
            return replace(node, role=MOVE, output=None)
        if proto.op_type == "Gather" and name in self._quantized:  # it looks up dequantized weights
            node.role = "gather"
        with node.describing():
            node.multiply_adds = multiply_adds(proto, self.wiring.shape)
            node.checks = self._checks(proto, node)
        if node.output and not node.simulated and node.output.values.dtype.kind != "f":
            node.output = self._grids[name].holding(node.output.values) if name in self._grids else None
        if node.output and name in self._channels_last:
            node.output = node.output.holding(np.moveaxis(node.output.values, -1, 1))
        return node

    def _follow_layout(self, proto: onnx.NodeProto) -> None:
        """The optimizer runs a stretch of the graph channels last, between two transposes."""
        if proto.op_type in ("Transpose", "Reshape", "Flatten"):
            return
        inherits = any(name in self._channels_last for name in proto.input)
        if inherits or attributes(proto).get("channels_last") or proto.op_type == "NhwcMaxPool":
            self._channels_last.update(name for name in proto.output if np.ndim(self.wiring.values.get(name, 0)) > 2)

    def _tail(self, proto: onnx.NodeProto) -> list[onnx.NodeProto]:
        wiring, op = self.wiring, _plain(proto.op_type)
        operands = proto.input[: {"Concat": None, "Clip": 1}.get(op, 2)]
        if op not in CHECKS or not all(wiring.producer(name, "DequantizeLinear") for name in operands):
            return []
        clamp = wiring.successor(proto, "Relu", "Clip") if op not in ("Relu", "Clip") else None
        last = wiring.successor(clamp or proto, "QuantizeLinear")
        return [] if last is None else [clamp, last] if clamp else [last]

    def _tensor(self, proto: onnx.NodeProto, values: Array, scale: int) -> Tensor:
        zero_point = self.wiring.input(proto, scale + 1)
        return Tensor(values, self.wiring.input(proto, scale), 0 if zero_point is None else zero_point)

    def _operand(self, proto: onnx.NodeProto, index: int = 0) -> Tensor:
        values = self.wiring.input(proto, index)
        supported_if(values is not None and values.dtype.kind in "iu", "its codes are of a type that NumPy lacks")
        return self._tensor(proto, values, index + 1)

    def _output(self, proto: onnx.NodeProto, scale: int) -> Tensor:
        name = proto.output[0]
        supported_if(name in self.wiring.values, "its codes are of a type that NumPy lacks")
        supported_if(self.wiring.input(proto, scale) is not None, "its output is not quantized")
        self._grids[name] = self._tensor(proto, self.wiring.values[name], scale)
        return self._grids[name]

    def _checks(self, proto: onnx.NodeProto, node: Node) -> list[Check]:
        wiring, kernel, op = self.wiring, proto.op_type, _plain(proto.op_type)
        if proto.output[0] in self._tails:
            return CHECKS[op](self._simulated(proto, node))
        if node.role in ("quantize", "dequantize"):
            return [self._conversion(proto, node.role)]
        if kernel in dynamic.KERNELS:
            return dynamic.replayed(wiring, proto, node)
        if kernel.startswith("QLinear") or kernel == "QGemm":
            operands = self._integer(proto)
            if op in ("Conv", "Gemm", "MatMul") and operands.y.values.dtype == np.int8:
                node.variant = "unoptimized"  # the optimized variant's probes fuse as uint8
            return CHECKS[op](operands) if op in CHECKS else []
        x, y = wiring.input(proto, 0), wiring.value(proto.output[0])
        on_codes = y is not None and y.dtype.name in ("int8", "uint8") and kernel != "Cast"
        supported_if(on_codes or proto.output[0] in self._quantized or node.role == MOVE, IN_FLOAT)
        is_float = y is not None and y.dtype.kind == "f"
        supported_if(not is_float or is_quantized_op(kernel), DEQUANTIZED)
        if proto.input and proto.input[0] in self._grids and (node.role == MOVE or op in ("MaxPool", "Resize", "Clip")):
            self._grids |= dict.fromkeys(proto.output, self._grids[proto.input[0]])
        if y is None or op not in ("MaxPool", "Clip", "Relu", "Concat"):
            return []
        grid = self._grids.get(proto.input[0], Tensor(x))
        given = [grid.holding(wiring.input(proto, at)) for at in range(len(proto.input) if op == "Concat" else 1)]
        settings = attributes(proto) | {"channels_last": kernel == "NhwcMaxPool"}
        ends = zip(("qmin", "qmax"), (0, None) if op == "Relu" else self._ends(proto), strict=True)
        clamps = {name: int(end) for name, end in ends if end is not None}
        return CHECKS[op](Operands(op, given, grid.holding(y), settings, clamps))

    def _ends(self, proto: onnx.NodeProto) -> list[float | None]:
        if proto.op_type != "Clip":
            return [0.0 if proto.op_type == "Relu" else None, None]
        ends = [attributes(proto).get(name, self.wiring.input(proto, at)) for at, name in ((1, "min"), (2, "max"))]
        return [None if end is None else np.asarray(end).item() for end in ends]

    def _conversion(self, proto: onnx.NodeProto, op: str) -> Check:
        settings = attributes(proto)
        codes = self._output(proto, 1) if op == "quantize" else self._operand(proto)
        supported_if(not settings.get("block_size"), "it has a scale a block")
        supported_if(
            settings.get("precision", 0) in (0, onnx.TensorProto.FLOAT), "it divides in another type than float32"
        )
        width = "" if codes.values.itemsize == 1 else ", 16-bit"
        api = f"{proto.op_type}, per {'tensor' if np.size(codes.scale) == 1 else 'channel'}{width}"
        x, y = self.wiring.input(proto, 0), self.wiring.values[proto.output[0]]
        return conversion(op, api, x, y, codes, settings.get("axis", 1))

    def _integer(self, proto: onnx.NodeProto) -> Operands:
        kernel, count = proto.op_type, len(proto.input)
        first = 1 if kernel == "QLinearWhere" else 0
        usual = range(first, count - 2, 3), first + 3 * ((count - first - 1) // 3), count
        codes, scale, bias = (range(2, count, 3), 0, count) if kernel == "QLinearConcat" else _PLACES.get(kernel, usual)
        y, given = self._output(proto, scale), [self._operand(proto, index) for index in codes]
        return Operands(kernel, given, y, attributes(proto), bias=self.wiring.input(proto, bias))

    def _simulated(self, proto: onnx.NodeProto, node: Node) -> Operands:
        wiring, op, tail = self.wiring, _plain(proto.op_type), self._tails[proto.output[0]]
        node.simulated, node.output = True, None
        y = node.output = self._output(tail[-1], 1)
        settings = attributes(proto)
        sources = [wiring.producer(name, "DequantizeLinear") for name in proto.input]
        quantizers = [item for item in sources[: {"Concat": None, "Clip": 1}.get(op, 2)] if item]
        given = [self._operand(item) for item in quantizers]
        activations = 1 if op in ("Conv", "ConvTranspose", "Gemm", "MatMul") else len(given)
        given[:activations] = [x.to(y.values.dtype.name) for x in given[:activations]]
        supported_if(all(item.scale.dtype == np.float32 for item in given), "it computes in half precision")
        supported_if(not any(attributes(item).get("block_size") for item in quantizers), "it has a scale a block")
        if op in ("Conv", "ConvTranspose", "Gemm", "MatMul") and np.size(given[1].scale) > 1:
            outputs = {"Conv": 0, "ConvTranspose": 1, "MatMul": -1}.get(op, 1 - settings.get("transB", 0))
            along_outputs = (attributes(quantizers[1]).get("axis", 1) - outputs) % given[1].values.ndim == 0
            supported_if(along_outputs, "the scales of its weights do not run along the output channels")
        bias = None
        if op in ("Conv", "ConvTranspose", "Gemm") and len(proto.input) > 2:
            supported_if(len(proto.input) == 3, "a sum is fused into it")
            bias = wiring.input(proto, 2)
            if sources[2] is not None:
                stored = self._operand(sources[2])
                supported_if(stored.values.dtype == np.int32 and not np.any(stored.zero_point), "its bias is not int32")
                bias = stored.values
        fused = settings.get("activation", b"").decode()
        supported_if(fused in ("", "Relu", "Clip"), f"{fused} is fused into it")
        ends = [self._ends(item) for item in (proto, *tail[:-1])]
        if fused:
            ends.append(settings.get("activation_params") or [0.0, None])
        return Operands(f"{op} in float32", given, y, settings, _clamps(ends, y), bias)


def _clamps(ends: list[list[float | None]], y: Tensor) -> dict[str, int]:
    """Real limits, each pair a lowest and a highest, as the codes that QuantizeLinear makes of them."""
    limits, clamps = np.iinfo(y.values.dtype), {}
    for name, side, tightest in (("qmin", 0, max), ("qmax", 1, min)):
        if given := [end for pair in ends if (end := pair[side]) is not None]:
            with np.errstate(over="ignore"):
                code = np.rint(np.float32(tightest(given)) / y.scale) + y.zero_point
            clamps[name] = int(np.clip(code, limits.min, limits.max).item())
    return clamps
