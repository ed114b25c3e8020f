"""Small ONNX models. A value is its name, and each method returns the value that it adds.

Operator form names the integer op:

    grid = graph.grid(scale, zero_point, "uint8")
    y = graph.node("QLinearAdd", graph.fed(a), *grid, graph.fed(b), *grid, *grid, domain=MICROSOFT)

QDQ form wraps a float op, and leaves it to the optimizer to fuse the pattern:

    total = graph.node("Add", graph.dequantized(a, scale, zero_point), graph.dequantized(b, scale, zero_point))
    y = graph.quantized(total, scale, zero_point, "uint8")
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from qconform.adapters.api import Array, supported_if
from qconform.adapters.arguments.formats import Quantizer

#: The domain of ONNX Runtime's own operators.
MICROSOFT = "com.microsoft"
#: The first opset with 4-bit and 16-bit codes and per-block scales.
OPSET = 21


class Graph:
    def __init__(self, opset: int = OPSET) -> None:
        self.opset = opset
        self.feeds: dict[str, Array] = {}
        self.nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._names = (f"v{number}" for number in itertools.count())

    def fed(self, values: Array) -> str:
        """An input of the model."""
        name = next(self._names)
        self.feeds[name] = np.asarray(values, order="C")
        return name

    def constant(self, values: Any, dtype: Any = None) -> str:
        """An initializer: weights, a scale or a shape."""
        name = next(self._names)
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def node(self, op: str, *inputs: str | None, domain: str = "", **attributes: Any) -> str:
        """A node with one output. None leaves an optional input or an attribute out."""
        return self.node_with_outputs(1, op, *inputs, domain=domain, **attributes)[0]

    def node_with_outputs(
        self, count: int, op: str, *inputs: str | None, domain: str = "", **attributes: Any
    ) -> list[str]:
        outputs = list(itertools.islice(self._names, count))
        given = [name or "" for name in inputs]
        self.nodes.append(helper.make_node(op, given, outputs, f"{op}_{outputs[0]}", domain=domain, **attributes))
        return outputs

    def grid(self, scale: Any, zero_point: Any, dtype: Any) -> tuple[str, str]:
        """A scale and a zero point as constants of one shape: scalars, unless either is a list."""
        scales, zero_points = np.broadcast_arrays(scale, zero_point)
        return self.constant(scales, np.float32), self.constant(zero_points, dtype)

    def dequantized(
        self, codes: Array, scale: Any, zero_point: Any = 0, axis: int | None = None, *, constant: bool = False
    ) -> str:
        """DequantizeLinear of an input, or of weights if `constant`."""
        source = self.constant(codes) if constant else self.fed(codes)
        return self.node("DequantizeLinear", source, *self.grid(scale, zero_point, codes.dtype), axis=axis)

    def quantized(self, value: str, scale: Any, zero_point: Any, dtype: Any, axis: int | None = None) -> str:
        return self.node("QuantizeLinear", value, *self.grid(scale, zero_point, dtype), axis=axis)

    def linear(self, op: str, x: str, shape: tuple[int, ...], quantizer: Quantizer) -> str:
        """A QuantizeLinear or a DequantizeLinear of any type and granularity."""
        whole = op == "DequantizeLinear" or quantizer.whole_range
        supported_if(whole, "QuantizeLinear always uses the type's whole range")
        scale, zero_point = quantizer.parameters(shape)
        grid = self.constant(scale, quantizer.float_dtype), self.constant(zero_point, quantizer.dtype)
        saturate = None if quantizer.saturate else 0
        return self.node(op, x, *grid, axis=quantizer.axis, block_size=quantizer.block_size, saturate=saturate)

    def cast(self, value: str, dtype: str) -> str:
        return self.node("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def model(self, outputs: Sequence[str]) -> onnx.ModelProto:
        """The model that yields these values. Their types and shapes are left for the runtime to work out."""
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)
            for name, values in self.feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "case", inputs, results, self._constants)
        standard = helper.make_opsetid("", self.opset)
        return helper.make_model(
            graph,
            opset_imports=[standard, helper.make_opsetid(MICROSOFT, 1)],
            ir_version=helper.find_min_ir_version_for([standard]),
        )
