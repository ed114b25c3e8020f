"""A graph of one node for the XNNPACK backend. It takes signed codes only, so uint8 passes through it 128 lower."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from executorch.backends.xnnpack.serialization import xnnpack_graph_schema as schema
from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import serialize_xnnpack_binary

from qconform.adapters.api import Array, Call, supported_if
from qconform.adapters.arguments.kernels import as_codes
from qconform.adapters.frameworks.executorch import THREADS
from qconform.adapters.frameworks.executorch.program import Program, Tensor

_NOT_EXTERNAL = 2**32 - 1
_INNER, _INPUT, _OUTPUT = 0, 1, 2
_ALIGNMENT = 16
_PER_TENSOR = {"float32": "fp32", "int8": "qint8", "int32": "qint32"}
_PER_CHANNEL = {"int8": "qcint8", "int32": "qcint32"}


def _signed(dtype: str) -> str:
    return "int8" if dtype == "uint8" else dtype


def window(padding: Sequence[int], **pairs: Sequence[int]) -> dict[str, int]:
    """The fields of a node that moves a window: its four sides, and a height and a width for each of `pairs`."""
    sides = {f"padding_{side}": padding[at] for at, side in enumerate(("top", "left", "bottom", "right"))}
    return sides | {
        f"{name}_{side}": pair[at] for name, pair in pairs.items() for at, side in enumerate(("height", "width"))
    }


class Graph:
    """Each method that adds a value returns its id."""

    def __init__(self) -> None:
        self._program = Program()
        self._inputs: dict[int, Tensor] = {}
        self._values: list[schema.XValue] = []
        self._places = [schema.ConstantDataOffset(0, 0)]
        self._data = bytearray()

    def fed(self, values: Array, scale: Any = None, zero_point: Any = 0) -> int:
        supported_if(values.size, "XNNPACK takes no empty tensors")
        value = self._value(values.shape, values.dtype.name, scale, zero_point, _INPUT)
        self._inputs[value] = self._program.fed(as_codes(values, "int8") if values.dtype == np.uint8 else values)
        return value

    def constant(self, values: Array, scale: Array, axis: int = 0) -> int:
        """Symmetric int8 weights or an int32 bias. A list of scales lies along `axis`."""
        self._places.append(schema.ConstantDataOffset(len(self._data), values.nbytes, named_key=None))
        self._data += values.tobytes() + bytes(-values.nbytes % _ALIGNMENT)
        return self._value(values.shape, values.dtype.name, scale, 0, _INNER, len(self._places) - 1, axis)

    def run(
        self,
        call: Call,
        kind: str,
        fields: dict[str, Any],
        shape: Sequence[int],
        dtype: str,
        scale: Any = None,
        zero_point: Any = 0,
        clamps: tuple[int, int] | None = None,
        threads: int = THREADS,
    ) -> Array:
        """Compute the node of this kind, whose output has the given shape and grid. `clamps` are codes."""
        y = self._value(shape, dtype, scale, zero_point, _OUTPUT)
        ends = clamps and schema.OutputMinMax(*(float(scale) * (end - int(zero_point)) for end in clamps))
        node = schema.XNode(getattr(schema, f"XNN{kind}")(**{"flags": 0, **fields}, output_id=y), 0, ends)
        graph = schema.XNNGraph("0", [node], self._values, len(self._inputs) + 1, [*self._inputs], [y], self._places)
        written = serialize_xnnpack_binary(graph, self._data)
        result = self._program.delegate(written, [*self._inputs.values()], shape, _signed(dtype))
        values = self._program.run(call, result, threads)
        return as_codes(values, dtype) if dtype == "uint8" else values

    def _value(
        self, shape: Sequence[int], dtype: str, scale: Any, zero_point: Any, role: int, place: int = 0, axis: int = 0
    ) -> int:
        name = (_PER_CHANNEL if np.ndim(scale) else _PER_TENSOR)[_signed(dtype)]
        value = schema.XNNTensorValue(
            datatype=schema.XNNDatatype[f"xnn_datatype_{name}"],
            num_dims=len(shape),
            dims=[int(size) for size in shape],
            constant_buffer_idx=place,
            external_id=_NOT_EXTERNAL if role == _INNER else len(self._inputs),
            flags=role,
            id_out=len(self._values),
        )
        if np.ndim(scale):
            value = schema.XNNQuantizedTensorValue(value, schema.PerChannelQuant(scale.tolist(), axis, 0, len(scale)))
        elif scale is not None:
            grid = schema.PerTensorQuant(float(scale), int(zero_point) - 128 * (dtype == "uint8"))
            value = schema.XNNQuantizedTensorValue(value, grid)
        self._values.append(schema.XValue(value))
        return len(self._values) - 1
