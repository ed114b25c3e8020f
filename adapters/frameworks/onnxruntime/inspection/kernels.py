"""The nodes of an optimized graph, each with the name that the probes give its kernel."""

from __future__ import annotations

import math
import re

import onnx
from onnx import helper, numpy_helper

from qconform.adapters.api import Outputs
from qconform.adapters.frameworks.onnxruntime.weight_only import ACCURACIES, api_name
from qconform.adapters.inspection.records import WITHOUT_VNNI, Kernel

#: What the optimizer appends to the name of a node that it replaces.
_SUFFIX = re.compile(r"(_token_\d+|_nhwc|_nchwc|/[A-Za-z]+Fusion/?|_[A-Za-z]+Fusion)+$")
#: Where the weights are among the inputs.
_WEIGHTS = {
    **dict.fromkeys(["QLinearConv", "QLinearMatMul", "QGemm"], 3),
    **dict.fromkeys(["MatMulInteger", "ConvInteger"], 1),
}
_DYNAMIC = ("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
#: Where the output's scale is among the inputs, if it is not the last but one.
_SCALES = {"QuantizeLinear": 1, "QLinearConcat": 0, "QLinearConv": 6, "QGemm": 7}


def kernels(graph: onnx.GraphProto, values: Outputs) -> list[Kernel]:
    reader = _Reader(graph, values)
    return [reader.kernel(node) for node in graph.node]


class _Reader:
    def __init__(self, graph: onnx.GraphProto, values: Outputs) -> None:
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self._values = values

    def _type(self, name: str) -> str:
        if name in self._stored:
            return str(helper.tensor_dtype_to_np_dtype(self._stored[name].data_type).name)
        return self._values[name].dtype.name if name in self._values else ""

    def _shape(self, name: str) -> tuple[int, ...]:
        if name in self._stored:
            return tuple(self._stored[name].dims)
        return self._values[name].shape if name in self._values else ()

    def _scalar(self, name: str) -> float | None:
        is_scalar = name in self._stored and math.prod(self._shape(name)) == 1
        return float(numpy_helper.to_array(self._stored[name]).item()) if is_scalar else None

    def kernel(self, node: onnx.NodeProto) -> Kernel:
        op = node.op_type
        kernel = Kernel(_SUFFIX.sub("", node.name), op, list(node.input), list(node.output), self._api(node))
        if op in _WEIGHTS:
            kernel.saturates_on = WITHOUT_VNNI * bool(re.fullmatch(r"(?!ConvInteger)\w+, uint8 by int8", kernel.api))
            is_signed = self._type(node.input[0]) == "int8"
            kernel.variant = "unoptimized" * is_signed  # the optimized variant's probes fuse as uint8
        elif op in _DYNAMIC and self._type(node.input[1]) == "int8":
            kernel.saturates_on = WITHOUT_VNNI
        if op in _SCALES or (op.startswith("QLinear") and len(node.input) % 3 == 2):
            scale, zero_point = [*node.input[_SCALES.get(op, -2) :], "", ""][:2]
            kernel.scale, kernel.zero_point = self._scalar(scale), int(self._scalar(zero_point) or 0)
        return kernel

    def _api(self, node: onnx.NodeProto) -> str:
        op, y = node.op_type, self._type(node.output[0])
        attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        if op in _WEIGHTS:
            w = node.input[_WEIGHTS[op]]
            is_depthwise = op == "QLinearConv" and 1 < attributes.get("group", 1) == self._shape(w)[0]
            kind = ", depthwise" * (is_depthwise and self._shape(w)[1] == 1)
            return f"{op}{kind}, {self._type(node.input[0])} by {self._type(w)}"
        if op in ("QuantizeLinear", "DequantizeLinear"):
            codes = y if op == "QuantizeLinear" else self._type(node.input[0])
            each = "tensor" if math.prod(self._shape(node.input[1])) == 1 else "channel"
            half = ", float16" * (self._type(node.input[1]) == "float16")
            return f"{op}, per {each}{', 16-bit' * codes.endswith('16')}{half}"
        if op == "MatMulNBits":
            return api_name(attributes.get("bits", 4), ACCURACIES[attributes.get("accuracy_level", 0)])
        if op in _DYNAMIC:
            return "DynamicQuantizeMatMul"
        if op == "Resize" and "int8" in y:
            mode = attributes.get("mode", b"nearest").decode().replace("linear", "bilinear")
            is_last = self._shape(node.input[0])[1:2] != self._shape(node.output[0])[1:2]
            return f"Resize, {mode}, channels-{'last' if is_last else 'first'} kernel"
        return op.removeprefix("Nhwc") if "int8" in y or op == "DynamicQuantizeLSTM" else ""
