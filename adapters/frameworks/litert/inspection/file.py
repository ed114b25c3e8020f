"""A user's .tflite file, read with the schema. A tensor is its index in one subgraph, at first the main one."""

from __future__ import annotations

import copy
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from qconform.adapters.api import Array, supported_if
from qconform.adapters.frameworks.litert.model import Buffer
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

    def input(self, position: int) -> int:
        return self.inputs[position] if position < len(self.inputs) else ABSENT


def _indices(vector: Any) -> list[int]:
    return [] if vector is None else [int(index) for index in vector]


class ModelFile:
    def __init__(self, path: str) -> None:
        data = Path(path).read_bytes()
        try:
            self._model = schema.ModelT.InitFromPackedBuf(data)
        except (struct.error, TypeError, ValueError):
            raise ValueError("it points past its own end") from None
        self._buffers = [_contents(buffer, data) for buffer in self._model.buffers]
        self._select(0, "")

    def others(self) -> Iterator[ModelFile]:
        """The same file with each further subgraph: another signature, or the body of a loop or a branch."""
        keys = {item.subgraphIndex: item.signatureKey for item in self._model.signatureDefs or []}
        for index, graph in list(enumerate(self._model.subgraphs))[1:]:
            other = copy.copy(self)
            other._select(index, (keys.get(index) or graph.name or b"subgraph %d" % index).decode(errors="replace"))
            other.is_signature = index in keys
            yield other

    def _select(self, subgraph: int, label: str) -> None:
        self.graph, self.label, self.is_signature = self._model.subgraphs[subgraph], label, True
        self.inputs, self.outputs = _indices(self.graph.inputs), _indices(self.graph.outputs)
        #: The values of the tensors that a run has given.
        self.values: dict[int, Array] = {}
        #: The stored tensors, and those that are computed from them alone.
        self.constants = {
            at for at, item in enumerate(self.graph.tensors or []) if self._buffers[item.buffer] is not None
        }
        #: The constants that are expanded from codes.
        self.dequantized: set[int] = set()
        #: Those that do more than expand a constant.
        self.operators: list[Operator] = []
        for operator in map(self._operator, self.graph.operators or []):
            if operator.kernel in ("DEQUANTIZE", "DENSIFY") and not self.reads(operator):
                self.constants.update(operator.outputs)
                self.dequantized.update(operator.outputs * any(map(self.is_quantized, operator.inputs)))
            else:
                self.operators.append(operator)

    def _operator(self, stored: Any) -> Operator:
        code, outputs = self._model.operatorCodes[stored.opcodeIndex], _indices(stored.outputs)
        kernel = _KERNELS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN")
        kernel = code.customCode.decode(errors="replace") if code.customCode else kernel
        name = self.name(outputs[0]) if outputs else kernel
        return Operator(
            f"{self.label}/{name}" if self.label else name,
            kernel,
            _indices(stored.inputs),
            outputs,
            stored.builtinOptions,
        )

    def name(self, index: int) -> str:
        return str((self.graph.tensors[index].name or b"").decode(errors="replace") or f"tensor {index}")

    def input_name(self, index: int) -> str:
        """The name in the model's signature, if it has one."""
        entries = [
            item
            for signature in self._model.signatureDefs or []
            if not signature.subgraphIndex
            for item in signature.inputs or []
        ]
        return next((item.name.decode() for item in entries if item.tensorIndex == index), self.name(index))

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
        return self.values[index].shape if index in self.values else _indices(self.graph.tensors[index].shape)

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
        tensor = self.graph.tensors[index]
        stored = self._buffers[tensor.buffer]
        supported_if(self.is_plain(index), f"the reference has no {self.dtype(index)} kernels")
        supported_if(tensor.sparsity is None, "its weights are sparse")
        if stored is None:
            raise LookupError(f"the run did not give {self.name(index)}")
        return np.asarray(stored.view(self.dtype(index)).reshape(_indices(tensor.shape)))

    def tensor(self, index: int) -> Tensor:
        scale, zero_point = self.grid(index)
        return Tensor(self.value(index), scale, zero_point) if scale.size else Tensor(self.value(index))

    def expose(self) -> list[int]:
        """Make an output of every tensor that is computed, and return them all."""
        computed = [index for operator in self.operators for index in operator.outputs if self.is_plain(index)]
        outputs = self.graph.outputs = list(dict.fromkeys([*self.outputs, *computed]))
        return outputs

    def serialize(self) -> bytes:
        model = copy.copy(self._model)
        model.buffers = [Buffer(contents) for contents in self._buffers]
        builder = flatbuffers.Builder(sum(len(contents) for contents in self._buffers if contents is not None) + 2**20)
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def _contents(buffer: Any, data: bytes) -> Array | None:
    """A large model keeps its buffers behind the flatbuffer."""
    if buffer.offset > 1:
        return np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
    return None if buffer.data is None or not len(buffer.data) else np.asarray(buffer.data, np.uint8)
