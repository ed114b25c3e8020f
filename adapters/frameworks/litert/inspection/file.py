"""A user's .tflite file, read with the schema. A tensor is its index in one subgraph, at first the main one."""

from __future__ import annotations

import copy
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from qconform.adapters.api import Array, supported_if
from qconform.adapters.inspection.records import Tensor

#: The index of an optional input that is left out.
ABSENT = -1
_PLAIN = {"bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))}


def names_of(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if name.isupper()}


_KERNELS, _TYPES = names_of(schema.BuiltinOperator), names_of(schema.TensorType)


@dataclass
class Operator:
    #: An operator has no name in the file, so it takes its output's.
    name: str
    kernel: str
    inputs: list[int]
    outputs: list[int]
    options: Any
    intermediates: list[int]

    def input(self, position: int) -> int:
        return self.inputs[position] if position < len(self.inputs) else ABSENT


def indices_of(vector: Any) -> list[int]:
    return [] if vector is None else [int(index) for index in vector]


class ModelFile:
    def __init__(self, path: str) -> None:
        data = Path(path).read_bytes()
        try:
            self.model = schema.ModelT.InitFromPackedBuf(data)
        except (struct.error, TypeError, ValueError):
            raise ValueError("it points past its own end") from None
        self.buffers = [_contents(buffer, data) for buffer in self.model.buffers]
        self._signatures = {item.subgraphIndex: item for item in reversed(self.model.signatureDefs or [])}
        #: The subgraphs that a user can call, and all.
        self.entries, self.subgraphs = sorted({0, *self._signatures}), range(len(self.model.subgraphs))
        self._select(0)

    def part(self, subgraph: int) -> ModelFile:
        """The same file with this subgraph: a signature, or the body of a loop or a branch. It has not run yet."""
        other = copy.copy(self)
        other._select(subgraph)
        return other

    def _select(self, subgraph: int) -> None:
        self.index, self.graph, signature = subgraph, self.model.subgraphs[subgraph], self._signatures.get(subgraph)
        label = (signature and signature.signatureKey) or self.graph.name or b"subgraph %d" % subgraph
        self.label = label.decode(errors="replace") if subgraph or len(self.entries) > 1 else ""
        self.inputs, self.outputs = indices_of(self.graph.inputs), indices_of(self.graph.outputs)
        #: The values of the tensors that a run has given.
        self.values: dict[int, Array] = {}
        #: The stored tensors, and those that are computed from them alone.
        self.constants = {
            at for at, item in enumerate(self.graph.tensors or []) if self.buffers[item.buffer] is not None
        }
        #: The constants that are expanded from codes, each with those codes.
        self.dequantized: dict[int, int] = {}
        self._widened: dict[int, int] = {}
        #: Those that do more than expand a constant.
        self.operators: list[Operator] = []
        for operator in map(self._operator, self.graph.operators or []):
            if operator.kernel in ("DEQUANTIZE", "DENSIFY") and not self.reads(operator):
                self.constants.update(operator.outputs)
                if any(map(self.is_quantized, operator.inputs)):
                    self.dequantized[operator.outputs[0]] = operator.inputs[0]
                elif operator.kernel == "DEQUANTIZE":
                    self._widened[operator.outputs[0]] = operator.inputs[0]
            else:
                self.operators.append(operator)

    def _operator(self, stored: Any) -> Operator:
        code, outputs = self.model.operatorCodes[stored.opcodeIndex], indices_of(stored.outputs)
        kernel = _KERNELS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN")
        kernel = code.customCode.decode(errors="replace") if code.customCode else kernel
        name = self.name(outputs[0]) if outputs else kernel
        return Operator(
            self._labelled(name),
            kernel,
            indices_of(stored.inputs),
            outputs,
            stored.builtinOptions or getattr(stored, "builtinOptions2", None),
            indices_of(stored.intermediates),
        )

    def name(self, index: int) -> str:
        return str((self.graph.tensors[index].name or b"").decode(errors="replace") or f"tensor {index}")

    def _labelled(self, name: str) -> str:
        return f"{self.label}/{name}" if self.index else name

    def port_name(self, index: int) -> str:
        """Of an input or an output: the name in its signature, if it has one."""
        signature = self._signatures.get(self.index)
        entries = [*(signature.inputs or []), *(signature.outputs or [])] if signature else []
        return self._labelled(next((x.name.decode() for x in entries if x.tensorIndex == index), self.name(index)))

    def key(self, index: int) -> str:
        """What tells a tensor from those of the other subgraphs."""
        return f"{self.index}:{index}"

    def dtype(self, index: int) -> str:
        return _TYPES[self.graph.tensors[index].type].lower()

    def is_plain(self, index: int) -> bool:
        """Whether it holds numbers of a type that NumPy has."""
        return self.dtype(index) in _PLAIN

    def is_quantized(self, index: int) -> bool:
        """Whether it holds codes, or weights that were stored as such."""
        if index == ABSENT or index in self.dequantized:
            return index != ABSENT
        return self.dtype(index) in ("int2", "int4", "int8") or bool(
            self.grid(index)[0].size and "int" in self.dtype(index)
        )

    def shape(self, index: int) -> Sequence[int]:
        return self.values[index].shape if index in self.values else indices_of(self.graph.tensors[index].shape)

    def reads(self, operator: Operator) -> list[int]:
        return [index for index in operator.inputs if index != ABSENT and index not in self.constants]

    def grid(self, index: int) -> tuple[Array, Array]:
        """The scales and zero points, which are empty if it is not quantized."""
        stored = self.graph.tensors[index].quantization
        scale = np.asarray([] if stored is None or stored.scale is None else stored.scale, np.float32)
        zero_point = np.asarray([0] * scale.size if not scale.size or stored.zeroPoint is None else stored.zeroPoint)
        return scale, zero_point

    def axis(self, index: int) -> int:
        return int(self.graph.tensors[index].quantization.quantizedDimension)

    def value(self, index: int) -> Array:
        if index in self.values:
            return self.values[index]
        if index in self._widened:
            return self.value(self._widened[index]).astype(np.float32)
        tensor = self.graph.tensors[index]
        stored, bits = self.buffers[tensor.buffer], {"int4": 4, "int2": 2}.get(self.dtype(index))
        supported_if(
            self.is_plain(index) or (bits and stored is not None), f"the reference has no {self.dtype(index)} kernels"
        )
        supported_if(tensor.sparsity is None, "its weights are sparse")
        if stored is None:
            raise LookupError(f"the run did not give {self.name(index)}")
        if bits:  # the lowest bits come first
            codes = (stored[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)).view(np.int8) >> 8 - bits
            return np.asarray(codes.ravel()[: math.prod(self.shape(index))].reshape(self.shape(index)))
        return np.asarray(stored.view(self.dtype(index)).reshape(indices_of(tensor.shape)))

    def tensor(self, index: int) -> Tensor:
        scale, zero_point = self.grid(index)
        return Tensor(self.value(index), scale, zero_point) if scale.size else Tensor(self.value(index))

    def laid_out(self, index: int) -> Tensor:
        """With scales that broadcast over the values. For dequantized weights, it is their codes."""
        index = self.dequantized.get(index, index)
        x, stored = self.tensor(index), self.graph.tensors[index].quantization
        if blocks := self.blocks(index):
            supported_if(blocks.zeroPoints == ABSENT, "its blocks have zero points")
            scales = self.value(blocks.scales).astype(np.float32).reshape(*x.values.shape[:-1], -1)
            return Tensor(x.values, np.repeat(scales, blocks.blockSize, -1)[..., : x.values.shape[-1]])
        if not self.grid(index)[0].size:
            return x
        shape = [-1 if axis == stored.quantizedDimension % x.values.ndim else 1 for axis in range(x.values.ndim)]
        return Tensor(x.values, x.scale.reshape(shape), x.zero_point.reshape(shape))

    def blocks(self, index: int) -> Any:
        details = getattr(self.graph.tensors[index].quantization, "details", None)
        return details if hasattr(details, "blockSize") else None

    @property
    def computed(self) -> list[int]:
        return [index for operator in self.operators for index in operator.outputs if self.is_plain(index)]

    def fed(self, operator: Operator) -> list[int]:
        """What it reads, but for its own state."""
        return [index for index in dict.fromkeys(self.reads(operator)) if not self.graph.tensors[index].isVariable]


def _contents(buffer: Any, data: bytes) -> Array | None:
    """A large model keeps its buffers behind the flatbuffer."""
    if buffer.offset > 1:
        return np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
    return None if buffer.data is None or not len(buffer.data) else np.asarray(buffer.data, np.uint8)
