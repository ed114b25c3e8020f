"""A program of one method, whose instructions are calls of kernels or of a backend.

program = Program()
y = program.kernel("aten::relu.out", program.fed(x), shape=x.shape, dtype="float32")
program.run(call, y)
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from executorch.exir import schema
from executorch.exir._serialize import _PTEFile, _serialize_pte_binary
from executorch.exir.tensor import scalar_type_enum
from executorch.extension.pybindings.portable_lib import _unsafe_reset_threadpool
from executorch.runtime import Runtime

from qconform.adapters.api import Array, Call
from qconform.adapters.frameworks.executorch import THREADS

importlib.import_module("executorch.kernels.quantized")  # registers them, and needs the runtime to be loaded

_ALIGNMENT = 64
_SCALARS = {bool: schema.Bool, int: schema.Int, float: schema.Double}


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: tuple[int, ...]


def type_number(dtype: str) -> int:
    """What a kernel takes for a `ScalarType`."""
    return int(scalar_type_enum(getattr(torch, dtype)))


class Program:
    def __init__(self) -> None:
        self._values: list[schema.EValue] = []
        self._feeds: dict[int, torch.Tensor] = {}
        self._instructions: list[schema.Instruction] = []
        self._operators: list[schema.Operator] = []
        self._delegated: list[bytes] = []
        self._bytes = 0

    def fed(self, values: Array, dtype: str = "") -> Tensor:
        """An input. `dtype` is for the types that NumPy lacks."""
        dtype = dtype or values.dtype.name
        tensor = self._tensor(values.shape, dtype)
        # The bindings abort on the strides that NumPy gives an empty array, so torch lays the tensor out.
        feed = torch.empty(values.shape, dtype=getattr(torch, dtype))
        self._feeds[tensor.index] = feed.copy_(torch.from_numpy(np.array(values)))
        return tensor

    def kernel(self, name: str, *arguments: Any, shape: Sequence[int], dtype: str) -> Tensor:
        """Call the out variant of an operator. An argument is a tensor, a number or None."""
        y = self._tensor(shape, dtype)
        indices = [*map(self._index, arguments), y.index, y.index]  # as the argument `out`, and as what is returned
        self._instructions.append(schema.Instruction(schema.KernelCall(len(self._operators), indices)))
        self._operators.append(schema.Operator(*name.split(".")))
        return y

    def delegate(self, graph: bytes, inputs: Sequence[Tensor], shape: Sequence[int], dtype: str) -> Tensor:
        """Hand a graph to XNNPACK."""
        y = self._tensor(shape, dtype)
        indices = [tensor.index for tensor in (*inputs, y)]
        self._instructions.append(schema.Instruction(schema.DelegateCall(len(self._delegated), indices)))
        self._delegated.append(graph)
        return y

    def run(self, call: Call, y: Tensor, threads: int = THREADS) -> Array:
        """Compute one tensor. Name the API with `call.using` first. Half floats come back as float32."""
        _unsafe_reset_threadpool(threads)
        program = Runtime.get().load_program(self._serialized(y))  # it owns the bytes that its methods read
        (result,) = program.load_method("forward").execute(list(self._feeds.values()))
        call.ran_on(result.device.type)
        values: Array = (result.float() if result.is_floating_point() else result).numpy().copy()
        return values

    def _index(self, argument: Any) -> int:
        if isinstance(argument, Tensor):
            return argument.index
        self._values.append(schema.EValue(schema.Null() if argument is None else _SCALARS[type(argument)](argument)))
        return len(self._values) - 1

    def _tensor(self, shape: Sequence[int], dtype: str) -> Tensor:
        sizes = [int(size) for size in shape]
        described = schema.Tensor(
            scalar_type=schema.ScalarType(type_number(dtype)),
            storage_offset=0,
            sizes=sizes,
            dim_order=list(range(len(sizes))),
            requires_grad=False,
            layout=0,
            data_buffer_idx=0,
            allocation_info=schema.AllocationDetails(1, self._bytes, 0),
            shape_dynamism=schema.TensorShapeDynamism.STATIC,
        )
        self._bytes += (math.prod(sizes) * getattr(torch, dtype).itemsize // _ALIGNMENT + 1) * _ALIGNMENT
        self._values.append(schema.EValue(described))
        return Tensor(len(self._values) - 1, tuple(sizes))

    def _serialized(self, y: Tensor) -> bytes:
        inputs, outputs = list(self._feeds), [y.index]
        places = [
            schema.BackendDelegateDataReference(schema.DataLocation.INLINE, at) for at in range(len(self._delegated))
        ]
        plan = schema.ExecutionPlan(
            name="forward",
            container_meta_type=schema.ContainerMetadata("", ""),
            values=self._values,
            inputs=inputs,
            outputs=outputs,
            chains=[schema.Chain(inputs, outputs, self._instructions, None)],
            operators=self._operators,
            delegates=[schema.BackendDelegate("XnnpackBackend", place, []) for place in places],
            non_const_buffer_sizes=[0, self._bytes],
        )
        program = schema.Program(
            version=0,
            execution_plan=[plan],
            constant_buffer=[schema.Buffer(b"")],
            backend_delegate_data=[schema.BackendDelegateInlineData(graph) for graph in self._delegated],
            segments=[],
            constant_segment=schema.SubsegmentOffsets(0, []),
        )
        return bytes(_serialize_pte_binary(_PTEFile(program), extract_delegate_segments=True))
