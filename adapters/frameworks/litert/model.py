"""Small models, written straight from LiteRT's schema: a millisecond, where the converter takes seconds.

A model is a list of operators, joined by the tensors that they share:

    y = result([n, out], "int8", y_scale, y_zero_point)
    inputs = [fed(x, x_scale, x_zero_point), constant(w, w_scales, axis=0), None]
    Operator("FULLY_CONNECTED", inputs, [y], options("FullyConnected", fusedActivationFunction=activation(relu)))
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from qconform.adapters.api import Array
from qconform.adapters.arguments.formats import pack_nibbles
from qconform.adapters.frameworks.litert import require_schema

_SCHEMA_VERSION = 3
#: Kernels read constants in place, with vector loads.
_ALIGNMENT = 16


@dataclass(frozen=True, eq=False)
class Tensor:
    shape: Sequence[int]
    #: A `TensorType` of the schema, in lower case.
    dtype: str
    #: None: not quantized. With `axis`, one value a channel or one for all.
    scale: Any = None
    zero_point: Any = 0
    axis: int | None = None
    #: Given to the interpreter when the model runs.
    feed: Array | None = None
    #: Stored in the model, as these bytes.
    stored: Array | None = None
    #: State that an operator updates in place, as an LSTM does.
    variable: bool = False


@dataclass(frozen=True)
class Operator:
    #: A `BuiltinOperator` of the schema.
    name: str
    #: None leaves an optional input out.
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    options: Any = None
    intermediates: Sequence[Tensor] = ()
    version: int = 1


def fed(values: Array, scale: Any = None, zero_point: Any = 0, axis: int | None = None) -> Tensor:
    """An input of the model."""
    return Tensor(values.shape, values.dtype.name, scale, zero_point, axis, feed=values)


def constant(values: Array, scale: Any = None, zero_point: Any = 0, axis: int | None = None) -> Tensor:
    """Weights, a bias or a shape."""
    return Tensor(values.shape, values.dtype.name, scale, zero_point, axis, stored=values)


def nibbles(values: Array, scale: Any, zero_point: Any = 0, axis: int | None = None) -> Tensor:
    """Weights of 4 bits, which a model holds two to a byte."""
    return Tensor(values.shape, "int4", scale, zero_point, axis, stored=pack_nibbles(values))


def result(shape: Sequence[int], dtype: str, scale: Any = None, zero_point: Any = 0, axis: int | None = None) -> Tensor:
    """What an operator computes. The kernel works out the shape again, and its own is the one returned."""
    return Tensor(shape, dtype, scale, zero_point, axis)


def options(kind: str, **fields: Any) -> Any:
    """Builtin options, as the schema names them: `options("Conv2D", strideH=2)` for `Conv2DOptions`."""
    require_schema()
    return getattr(schema, f"{kind}OptionsT")(**fields)


def activation(relu: bool) -> Any:
    """The value for a `fusedActivationFunction`."""
    return schema.ActivationFunctionType.RELU if relu else schema.ActivationFunctionType.NONE


def tensors_of(operators: Sequence[Operator]) -> dict[Tensor, int]:
    """The index of each tensor in the model."""
    used = (tensor for item in operators for tensor in (*item.inputs, *item.outputs, *item.intermediates) if tensor)
    return {tensor: index for index, tensor in enumerate(dict.fromkeys(used))}


def serialize(operators: Sequence[Operator]) -> bytes:
    """The model file. Its inputs are the fed tensors, and its outputs are those of the last operator."""
    require_schema()
    index = tensors_of(operators)

    def indices(tensors: Sequence[Tensor | None]) -> list[int]:
        return [-1 if tensor is None else index[tensor] for tensor in tensors]

    graph = schema.SubGraphT(
        tensors=[_tensor(tensor, position) for tensor, position in index.items()],
        inputs=indices([tensor for tensor in index if tensor.feed is not None]),
        outputs=indices(operators[-1].outputs),
        operators=[
            schema.OperatorT(
                opcodeIndex=position,
                inputs=indices(item.inputs),
                outputs=indices(item.outputs),
                intermediates=indices(item.intermediates) or None,
                builtinOptionsType=_options_type(item.options),
                builtinOptions=item.options,
            )
            for position, item in enumerate(operators)
        ],
    )
    model = schema.ModelT(
        version=_SCHEMA_VERSION,
        operatorCodes=[_code(item) for item in operators],
        subgraphs=[graph],
        buffers=[Buffer(None), *(Buffer(tensor.stored) for tensor in index)],  # the first is empty by rule
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


@dataclass
class Buffer:
    """Stands in for the generated `BufferT`, which drops the alignment that the schema asks for."""

    values: Array | None

    def Pack(self, builder: flatbuffers.Builder) -> Any:
        data = None
        if self.values is not None:
            builder.Prep(_ALIGNMENT, self.values.nbytes)
            data = builder.CreateByteVector(self.values.tobytes())
        schema.BufferStart(builder)
        if data is not None:
            schema.BufferAddData(builder, data)
        return schema.BufferEnd(builder)


def _tensor(tensor: Tensor, position: int) -> Any:
    return schema.TensorT(
        name=f"t{position}",
        shape=[int(size) for size in tensor.shape],
        type=getattr(schema.TensorType, tensor.dtype.upper()),
        buffer=position + 1,
        quantization=None if tensor.scale is None else _quantization(tensor),
        isVariable=tensor.variable,
        hasRank=True,
    )


def _quantization(tensor: Tensor) -> Any:
    channels = 1 if tensor.axis is None else tensor.shape[tensor.axis]
    return schema.QuantizationParametersT(
        scale=np.broadcast_to(np.asarray(tensor.scale, np.float32), channels).tolist(),
        zeroPoint=np.broadcast_to(tensor.zero_point, channels).tolist(),
        quantizedDimension=0 if tensor.axis is None else tensor.axis % len(tensor.shape),
    )


def _options_type(given: Any) -> Any:
    return getattr(schema.BuiltinOptions, "NONE" if given is None else type(given).__name__.removesuffix("T"))


def _code(operator: Operator) -> Any:
    code = getattr(schema.BuiltinOperator, operator.name)
    short = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return schema.OperatorCodeT(deprecatedBuiltinCode=short, builtinCode=code, version=operator.version)
