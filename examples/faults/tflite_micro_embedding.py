# tflite-micro (tflite-micro 0.dev20261023182759-g8f6596d, AVX2), found by qconform's case embedding/two-rows.
# Cause: Every row is dequantized with the scale of the first.
import functools
import math
from abc import ABC
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import flatbuffers
import numpy as np
import tflite_micro
from ai_edge_litert import schema_py_generated as schema
from tflite_micro import runtime


def start(device):
    return {"version": tflite_micro.__version__, "threads": 1}


@dataclass(frozen=True, eq=False)
class Tensor:
    shape: object
    dtype: object
    scale: object = None
    zero_point: object = 0
    axis: object = None
    feed: object = None
    stored: object = None
    variable: object = False


def pack_nibbles(codes):
    nibbles = np.pad(codes.ravel().view(np.uint8) & np.uint8(15), (0, codes.size % 2))
    return np.asarray(nibbles[::2] | nibbles[1::2] << np.uint8(4))


def nibbles(values, scale, zero_point=0, axis=None):
    return Tensor(values.shape, "int4", scale, zero_point, axis, stored=pack_nibbles(values))


def constant(values, scale=None, zero_point=0, axis=None):
    return Tensor(values.shape, values.dtype.name, scale, zero_point, axis, stored=values)


def require_schema():
    pass


def options(kind, **fields):
    require_schema()
    return getattr(schema, f"{kind}OptionsT")(**fields)


@dataclass(frozen=True)
class Operator:
    name: object
    inputs: object
    outputs: object
    options: object = None
    intermediates: object = ()
    version: object = 1


def fed(values, scale=None, zero_point=0, axis=None):
    return Tensor(values.shape, values.dtype.name, scale, zero_point, axis, feed=values)


def result(shape, dtype, scale=None, zero_point=0, axis=None):
    return Tensor(shape, dtype, scale, zero_point, axis)


THREADS = 1


@dataclass
class Call:
    variant: object
    device: object
    announce: object = lambda api, native: None
    omitted: object = field(default_factory=dict)
    devices: object = field(default_factory=dict)
    facts: object = field(default_factory=dict)

    def using(self, api, *, native=True):
        self.announce(api, native)

    def ran_on(self, device, stage="op"):
        if self.devices.get(stage, self.device) == self.device:
            self.devices[stage] = device


class CallElsewhere(Call, ABC):
    pass


def run_all(call, *operators, threads=THREADS):
    if isinstance(call, CallElsewhere):
        return call.run_model(operators, threads)
    return None


def run(call, *operators, threads=THREADS):
    return run_all(call, *operators, threads=threads)[0]


def qembedding_(call, ids, w, w_scale, w_zero_point, w_dtype):
    table = (nibbles if w_dtype == "int4" else constant)(w, w_scale, axis=0 if np.ndim(w_scale) else None)
    lookup = Operator("EMBEDDING_LOOKUP", [fed(ids.ravel()), table], [result([ids.size, w.shape[1]], "float32")])
    return {"y": run(call, lookup).reshape(*ids.shape, w.shape[1])}


def _signed(tensor):
    if tensor.dtype != "uint8":
        return tensor
    return None


def _in_int8(operators):
    signed = functools.cache(_signed)
    return [
        replace(item, inputs=[x and signed(x) for x in item.inputs], outputs=[signed(y) for y in item.outputs])
        for item in operators
    ]


def tensors_of(operators):
    used = (tensor for item in operators for tensor in (*item.inputs, *item.outputs, *item.intermediates) if tensor)
    return {tensor: index for index, tensor in enumerate(dict.fromkeys(used))}


_SPARE_BYTES = 1 << 16

_ELEMENT_BYTES = 16


def arena_size(shapes):
    return _SPARE_BYTES + _ELEMENT_BYTES * sum(math.prod(map(int, shape)) for shape in shapes)


def _quantization(tensor):
    channels = 1 if tensor.axis is None else tensor.shape[tensor.axis]
    return schema.QuantizationParametersT(
        scale=np.broadcast_to(np.asarray(tensor.scale, np.float32), channels).tolist(),
        zeroPoint=np.broadcast_to(tensor.zero_point, channels).tolist(),
        quantizedDimension=0 if tensor.axis is None else tensor.axis % len(tensor.shape),
    )


def _tensor(tensor, position):
    return schema.TensorT(
        name=f"t{position}",
        shape=[int(size) for size in tensor.shape],
        type=getattr(schema.TensorType, tensor.dtype.upper()),
        buffer=position + 1,
        quantization=None if tensor.scale is None else _quantization(tensor),
        isVariable=tensor.variable,
        hasRank=True,
    )


def _options_type(given):
    return getattr(schema.BuiltinOptions, "NONE" if given is None else type(given).__name__.removesuffix("T"))


_SCHEMA_VERSION = 3


def _code(operator):
    code = getattr(schema.BuiltinOperator, operator.name)
    short = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return schema.OperatorCodeT(deprecatedBuiltinCode=short, builtinCode=code, version=operator.version)


_ALIGNMENT = 16


@dataclass
class Buffer:
    values: object

    def Pack(self, builder):
        data = None
        if self.values is not None:
            builder.Prep(_ALIGNMENT, self.values.nbytes)
            data = builder.CreateByteVector(self.values.tobytes())
        schema.BufferStart(builder)
        if data is not None:
            schema.BufferAddData(builder, data)
        return schema.BufferEnd(builder)


def serialize(operators):
    require_schema()
    index = tensors_of(operators)

    def indices(tensors):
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
        buffers=[Buffer(None), *(Buffer(tensor.stored) for tensor in index)],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _middle(dtype):
    return 128 if dtype == "uint8" else 0


def as_codes(values, dtype):
    return (values.astype(np.int16) + _middle(dtype) - _middle(values.dtype.name)).astype(dtype)


class MicroCall(CallElsewhere):
    def using(self, api, *, native=True):
        super().using(api.replace("uint8", "int8"), native=native)

    def run_model(self, operators, threads):
        signed = _in_int8(operators)
        tensors = tensors_of(signed)
        arena = arena_size([tensor.shape for tensor in tensors])
        interpreter = runtime.Interpreter.from_bytes(serialize(signed), arena_size=arena)
        self.ran_on("cpu")
        for position, values in enumerate(tensor.feed for tensor in tensors if tensor.feed is not None):
            interpreter.set_input(values.copy(order="C"), position)
        interpreter.invoke()
        outputs = [(interpreter.get_output(place), item.dtype) for place, item in enumerate(operators[-1].outputs)]
        return [as_codes(values, dtype) if dtype == "uint8" else values for values, dtype in outputs]


def on_micro(op):

    def run_op(call, **arguments):
        return op(MicroCall(**vars(call)), **arguments)

    return run_op


@on_micro
def qembedding(call, **arguments):
    return qembedding_(call, **arguments)


start("cpu")
outputs = qembedding(
    SimpleNamespace(variant="", device="cpu"),
    ids=np.array([1], np.int32),
    w=np.array([[1], [3]], np.int8),
    w_scale=[1.0, 0.5],
    w_zero_point=0,
    w_dtype="int8",
)
y = np.asarray(outputs["y"])
assert abs(float(y[0, 0]) - 1.5) <= 5.36e-07, f"expected 1.5, got {y[0, 0]!s}"
