"""Write small TFLite models to a folder. Runs in that framework's environment, with the adapter's model writer."""

import sys
import types
from dataclasses import replace
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

for package, path in (("qconform", []), ("qconform.adapters", [sys.argv[2]])):
    sys.modules[package] = types.ModuleType(package)
    sys.modules[package].__path__ = path

from qconform.adapters.frameworks.litert.model import (  # noqa: E402
    Buffer,
    Operator,
    Tensor,
    constant,
    fed,
    nibbles,
    options,
    serialize,
    tensors_of,
)

SAME, VALID, RELU, RELU6 = 0, 1, 1, 3
SCALE, ZERO_POINT = 0.047, -9


class Model:
    """All its activations are on one grid, or in float."""

    def __init__(self, quantized):
        self.quantized, self.operators, self.random = quantized, [], np.random.default_rng(0)

    def add(self, name, inputs, shape, kind=None, real=False, scale=SCALE, **fields):
        y = Tensor(shape, "int8", scale, ZERO_POINT) if self.quantized and not real else Tensor(shape, "float32")
        self.operators.append(Operator(name, inputs, [y], kind and options(kind, **fields)))
        return y

    def convert(self, name, x):
        return self.add(name, [x], x.shape, real=name == "DEQUANTIZE") if self.quantized else x

    def weights(self, shape, axis=0, first_bias=None, bias_factor=1, bits=8):
        largest, stored = (7, nibbles) if bits == 4 else (63, constant)
        codes = self.random.integers(-largest, largest + 1, shape, np.int8)
        scale = self.random.uniform(0.003, 0.006, shape[axis]).astype("f")
        bias = self.random.integers(-999, 999, shape[axis], np.int32)
        if not self.quantized:
            real = np.moveaxis(np.moveaxis(codes, axis, -1) * scale, -1, axis)
            return constant(np.ascontiguousarray(real)), constant((bias * scale * SCALE).astype("f"))
        bias[0] = first_bias or bias[0]
        if bias_factor > 2:  # the builtin kernels compare the scales only where there is one for all channels
            return constant(codes, scale[0]), constant(bias, np.float32(SCALE) * scale[0] * bias_factor)
        return stored(codes, scale, 0, axis), constant(bias, np.float32(SCALE) * scale * bias_factor, 0, 0)


def zoo(quantized):
    model = Model(quantized)
    add, weights, small = model.add, model.weights, [1, 7, 6, 8]
    x = model.convert("QUANTIZE", fed(np.zeros((1, 13, 12, 3), "f")))
    x = add(
        "CONV_2D", [x, *weights((8, 2, 3, 3))], small, "Conv2D", strideH=2, strideW=2, fusedActivationFunction=RELU6
    )
    inputs = [x, *weights((1, 3, 3, 8), 3)]
    y = add(
        "DEPTHWISE_CONV_2D",
        inputs,
        small,
        "DepthwiseConv2D",
        strideH=1,
        strideW=1,
        dilationHFactor=2,
        depthMultiplier=1,
    )
    y = add("MUL", [add("HARD_SWISH", [y], small), x], small, "Mul")
    y = model.convert("QUANTIZE", add("SIN", [model.convert("DEQUANTIZE", y)], small, real=True))
    x = add("RELU", [add("ADD", [x, y], small, "Add")], small)
    (w, bias), large = weights((4, 3, 3, 8)), [1, 14, 12, 4]
    x = add("TRANSPOSE_CONV", [constant(np.int32(large)), w, x, bias], large, "TransposeConv", strideH=2, strideW=2)
    window = {"strideH": 2, "strideW": 2, "filterHeight": 3, "filterWidth": 2}
    mean, peak = (add(name, [x], [1, 7, 6, 4], "Pool2D", **window) for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D"))
    x = add("CONCATENATION", [mean, peak, mean, peak, peak], [1, 7, 6, 20], "Concatenation", axis=-1)
    x = add("MEAN", [x, constant(np.int32([1, 2]))], [1, 20], "Reducer")
    x = add("FULLY_CONNECTED", [x, *weights((6, 20))], [1, 6], "FullyConnected", fusedActivationFunction=RELU)
    model.convert("DEQUANTIZE", x)
    return model.operators


def chain(**planted):
    """Three layers from int8 to int8. The second gets the planted fault."""
    model, x = Model(True), codes()
    for changes in ({}, planted, {}):
        x = model.add("FULLY_CONNECTED", [x, *model.weights((32, 32), **changes)], [4, 32], "FullyConnected")
    return model.operators


def hybrid():
    model = Model(True)
    x, bias = fed(np.zeros((3, 32), "f")), constant(np.ones(8, "f"))
    model.add(
        "FULLY_CONNECTED",
        [x, model.weights((8, 32))[0], bias],
        [3, 8],
        "FullyConnected",
        True,
        asymmetricQuantizeInputs=True,
    )
    return model.operators


def hybrid_convolutions():
    model, shape = Model(True), [2, 4, 4, 32]
    x = fed(np.zeros(shape, "f"))
    for size in (1, 3):
        inputs = [x, model.weights((32, size, size, 32))[0], constant(np.ones(32, "f"))]
        x = model.add("CONV_2D", inputs, shape, "Conv2D", True, strideH=1, strideW=1, fusedActivationFunction=RELU)
    return model.operators


def others():
    """Operators that are held against a formula, or that the zoo lacks."""
    model, shape = Model(True), [1, 6, 6, 8]
    add = model.add
    x = add(
        "PAD",
        [fed(np.zeros((1, 4, 4, 8), np.int8), SCALE, ZERO_POINT), constant(np.int32([[0, 0], [1, 1], [2, 0], [0, 0]]))],
        shape,
    )
    x = add("SUB", [add("MAXIMUM", [x, add("ABS", [x], shape)], shape), add("GELU", [x], shape)], shape, "Sub")
    x = add("RESIZE_NEAREST_NEIGHBOR", [x, constant(np.int32([3, 3]))], [1, 3, 3, 8], "ResizeNearestNeighbor")
    x = add(
        "SUM",
        [add("REDUCE_MAX", [x, constant(np.int32([1]))], [1, 3, 8], "Reducer"), constant(np.int32([1]))],
        [1, 8],
        "Reducer",
    )
    rows = model.convert("DEQUANTIZE", add("RESHAPE", [x, constant(np.int32([1, 1, 1, 8]))], [1, 1, 1, 8]))
    add(
        "CONV_2D",
        [rows, model.weights((4, 1, 1, 8))[0], constant(np.ones(4, "f"))],
        [1, 1, 1, 4],
        "Conv2D",
        True,
        strideH=1,
        strideW=1,
    )
    return model.operators


def uncovered():
    model, x = Model(True), codes()
    model.add("NOT_EQUAL", [model.add("ABS", [x], [4, 32]), x], [4, 32])
    return [model.operators[0], replace(model.operators[1], outputs=[Tensor([4, 32], "bool")])]


def not_a_number():
    """The logarithm of a negative value, behind a layer that is right."""
    model, x = Model(True), codes()
    x = model.add("FULLY_CONNECTED", [x, *model.weights((32, 32))], [4, 32], "FullyConnected")
    model.add("LOG", [model.convert("DEQUANTIZE", x)], [4, 32], real=True)
    return model.operators


def four_bits(**planted):
    """The first layer gets the planted fault. The last has one scale, as TFLite Micro needs it."""
    model, shape = Model(True), [1, 5, 5, 8]
    x, window = fed(np.zeros(shape, np.int8), SCALE, ZERO_POINT), {"strideH": 1, "strideW": 1}
    x = model.add("CONV_2D", [x, *model.weights((8, 3, 3, 8), bits=4, **planted)], shape, "Conv2D", **window)
    inputs = [x, *model.weights((1, 3, 3, 8), 3, bits=4)]
    x = model.add("DEPTHWISE_CONV_2D", inputs, shape, "DepthwiseConv2D", depthMultiplier=1, **window)
    w = nibbles(model.random.integers(-7, 8, (7, 200), np.int8), 0.02)
    model.add("FULLY_CONNECTED", [x, w, None], [1, 7], "FullyConnected")
    return model.operators


def codes():
    return fed(np.zeros((4, 32), np.int8), SCALE, ZERO_POINT)


def holder(name, first, **bodies):
    """A main graph of one WHILE or IF, whose other input is codes."""
    outputs = [*[Tensor([1], "int32")] * (name == "WHILE"), Tensor([4, 32], "int8", SCALE, ZERO_POINT)]
    indices = {f"{body}SubgraphIndex": index for body, index in bodies.items()}
    return [Operator(name, [first, codes()], outputs, options(name.title(), **indices))]


def loop(**planted):
    """It counts up to 2 from its input, and runs the chain each time."""
    count, last, following = fed(np.int32([0])), fed(np.int32([0])), Tensor([1], "int32")
    reading = Operator("SHAPE", [codes()], [Tensor([2], "int32")], options("Shape", outType=schema.TensorType.INT32))
    condition = [Operator("LESS", [last, constant(np.int32([2]))], [Tensor([1], "bool")]), reading]
    body = [Operator("ADD", [count, constant(np.int32([1]))], [following], options("Add")), *chain(**planted)]
    model = joined(holder("WHILE", fed(np.int32([0])), cond=1, body=2), condition, body)
    model.subgraphs[1].outputs = [tensors_of(condition)[condition[0].outputs[0]]]
    model.subgraphs[2].outputs = [tensors_of(body)[following], *model.subgraphs[2].outputs]
    return model


def fork(otherwise, before=()):
    return joined([*before, *holder("IF", fed(np.array([True])), **{"then": 1, "else": 2})], chain(), otherwise)


def out_of_range():
    """The chain, and a GATHER that no interpreter can run."""
    model = Model(True)
    model.operators = chain()
    model.add("GATHER", [model.operators[-1].outputs[0], constant(np.int32([0, 1, 2, 99]))], [4, 32], "Gather")
    return model.operators


def with_an_empty_tensor():
    model, x = Model(True), codes()
    model.add("SLICE", [x, constant(np.int32([0, 0])), constant(np.int32([0, 32]))], [0, 32], "Slice")
    model.add("FULLY_CONNECTED", [x, *model.weights((32, 32))], [4, 32], "FullyConnected")
    return model.operators


def with_a_variable():
    """A branch that reads what the main graph has stored, and so runs only in place."""

    def handle():
        return Operator("VAR_HANDLE", [], [Tensor([], "resource")], options("VarHandle", container="", sharedName="v"))

    outer, inner, read = handle(), handle(), Tensor([1], "float32")
    storing = Operator("ASSIGN_VARIABLE", [*outer.outputs, constant(np.ones(1, "f"))], [])
    return fork([inner, Operator("READ_VARIABLE", inner.outputs, [read]), *chain()], [outer, storing])


def joined(*graphs):
    """One model, with a subgraph for each list of operators."""
    model, *others = (schema.ModelT.InitFromPackedBuf(serialize(operators), 0) for operators in graphs)
    for other in others:
        for tensor in other.subgraphs[0].tensors:
            tensor.buffer += len(model.buffers)
        for operator in other.subgraphs[0].operators:
            operator.opcodeIndex += len(model.operatorCodes)
        model.buffers += other.buffers
        model.operatorCodes += other.operatorCodes
        model.subgraphs += other.subgraphs
    return model


def with_signatures(**files):
    model = joined(*files.values())
    model.signatureDefs = [
        schema.SignatureDefT(
            inputs=[schema.TensorMapT("x", int(graph.inputs[0]))],
            outputs=[schema.TensorMapT("y", int(graph.outputs[0]))],
            signatureKey=key,
            subgraphIndex=index,
        )
        for index, (key, graph) in enumerate(zip(files, model.subgraphs, strict=True))
    ]
    return model


def packed(model):
    model.buffers = [Buffer(buffer.data) for buffer in model.buffers]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


if __name__ == "__main__":
    for name, operators in {
        "zoo": zoo(True),
        "zoo-float": zoo(False),
        "saturated": chain(first_bias=2**31 - 1),
        "misscaled": chain(bias_factor=2),
        "wrapping": chain(first_bias=2**31 - 200),
        "refused": chain(bias_factor=1000),
        "dynamic": hybrid(),
        "hybrid": hybrid_convolutions(),
        "others": others(),
        "uncovered": uncovered(),
        "int4": four_bits(),
        "int4-misscaled": four_bits(bias_factor=2),
        "chain": chain(),
        "empty": with_an_empty_tensor(),
        "nan": not_a_number(),
    }.items():
        Path(sys.argv[1], f"{name}.tflite").write_bytes(serialize(operators))
    for name, model in {
        "signatures": with_signatures(encode=chain(), decode=chain()),
        "signatures-misscaled": with_signatures(encode=chain(), decode=chain(bias_factor=2)),
        "loop": loop(),
        "loop-misscaled": loop(bias_factor=2),
        "fork": fork(chain()),
        "fork-misscaled": fork(chain(bias_factor=2)),
        "fork-guarded": fork(out_of_range()),
        "fork-variable": with_a_variable(),
    }.items():
        Path(sys.argv[1], f"{name}.tflite").write_bytes(packed(model))
