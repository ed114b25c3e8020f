"""The quantizers that rewrite a MatMul, and the operators that read their weights. A model's weight is transposed."""

from __future__ import annotations

import logging
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime

from qconform.adapters.api import Array, Call, Outputs, needs, supported_if
from qconform.adapters.arguments.blocks import Blocks, high_nibbles_first, packed_rows, unpacked
from qconform.adapters.frameworks.onnxruntime.session import run, session_options
from qconform.adapters.graphs.builder import MICROSOFT, Graph

_BNB4_TYPES = {"fp4": 0, "nf4": 1}
_BLOCK_SIZES = (16, 32, 64, 128, 256)
#: The formats of each quantizer. HQQ's zero points are real numbers, so they are offsets.
_FORMATS = {
    None: ("int2", "uint2", "int4", "uint4", "int8", "uint8", *_BNB4_TYPES),
    "qdq": ("int4", "uint4"),
    "rtn": ("int4", "uint4", "int8", "uint8"),
    "k_quant": ("uint4", "uint8"),
    "gptq": ("int4", "uint4"),
    "hqq": ("uint2_offset", "uint4_offset", "uint8_offset"),
}


def block_quantize(call: Call, x: Array, **params: Any) -> Outputs:
    blocks = Blocks(shape=list(x.shape), **params)
    _require(blocks)
    supported_if(call.device == "cpu", "its quantizers run on the CPU")
    if blocks.method not in (None, "qdq") or blocks.format in _BNB4_TYPES:
        blocks.require_type("float32", "float16")
    graph = Graph()
    identity = _typed(np.eye(x.shape[1]), blocks)
    model = graph.model([graph.node("MatMul", graph.fed(identity), graph.constant(_typed(x.T, blocks)))])
    if blocks.format in _BNB4_TYPES:
        return _to_bnb4(call, model, blocks)
    model = _rewritten(call, model, graph.feeds, blocks)
    if blocks.method == "qdq":
        return _qdq_parts(call, model, blocks)
    parts = _nbits_parts(model, blocks)
    if blocks.method in ("k_quant", "gptq", "hqq"):
        session = onnxruntime.InferenceSession(model.SerializeToString(), session_options(call.variant))
        return {"y": session.run(None, graph.feeds)[0].T.astype(np.float32), **parts}
    return parts


def _require(blocks: Blocks) -> None:
    blocks.require_method(*(method for method, formats in _FORMATS.items() if method and blocks.format in formats))
    supported_if(blocks.format in _FORMATS[blocks.method], "only its HQQ quantizer writes an offset")
    blocks.require_rows()
    supported_if(blocks.block_size in _BLOCK_SIZES, "blocks are powers of two from 16 to 256")


def _typed(values: Array, blocks: Blocks) -> Array:
    return values.astype(ml_dtypes.bfloat16 if blocks.float_dtype == "bfloat16" else blocks.float_dtype)


def _rewritten(call: Call, model: onnx.ModelProto, feeds: dict[str, Array], blocks: Blocks) -> onnx.ModelProto:
    """GPTQ is calibrated on the identity. Its columns are then independent, and no error moves between them."""
    needs("onnx_ir")
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits

    logging.getLogger(nbits.__name__).setLevel(logging.ERROR)
    settings: dict[str, Any] = {"bits": blocks.bits, "block_size": blocks.block_size}
    bits = {model.graph.node[0].name: {"bits": blocks.bits}}
    config = None
    if blocks.method == "rtn":
        config = nbits.RTNWeightOnlyQuantConfig(customized_weight_config=bits)
    elif blocks.method == "k_quant":
        config = nbits.KQuantWeightOnlyQuantConfig(customized_weight_config=bits)
    elif blocks.method == "gptq":
        config = nbits.GPTQWeightOnlyQuantConfig([feeds], block_size=blocks.block_size)
    elif blocks.method == "hqq":
        needs("torch")
        config = nbits.HQQWeightOnlyQuantConfig(**settings)
    # It quantizes bfloat16 as float32, and GPTQ has two algorithms.
    route = blocks.family if blocks.method == "gptq" else "bfloat16" * (blocks.float_dtype == "bfloat16")
    call.using(", ".join(filter(None, ["MatMulNBitsQuantizer", blocks.method, route])))
    form = QuantFormat.QDQ if blocks.method == "qdq" else QuantFormat.QOperator
    symmetric = blocks.family == "symmetric"
    quantizer = nbits.MatMulNBitsQuantizer(
        model, is_symmetric=symmetric, quant_format=form, algo_config=config, **settings
    )
    quantizer.process()
    rewritten: onnx.ModelProto = quantizer.model.model
    return rewritten


def _weights_of(model: onnx.ModelProto, op: str) -> list[Array]:
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    (node,) = (node for node in model.graph.node if node.op_type == op)
    return [constants[name] for name in node.input if name in constants]


def _nbits_parts(model: onnx.ModelProto, blocks: Blocks) -> Outputs:
    (rows, columns), (data, scales, *zero_points) = blocks.shape, _weights_of(model, "MatMulNBits")
    packed, scale = blocks.row_bytes(data), scales.reshape(rows, -1).astype(np.float32)
    parts = {"codes": unpacked(packed, blocks.bits, columns), "scale": scale}
    if blocks.family == "symmetric":
        parts["codes"] = (parts["codes"].astype(int) - blocks.middle).astype(np.int8)
    elif blocks.family == "offset":
        parts["offset"] = -zero_points[0].reshape(rows, -1) * scale
    else:
        parts["zero_point"] = unpacked(zero_points[0].reshape(rows, -1), blocks.bits, scale.shape[1])
    return parts | {"packed": packed}


def _qdq_parts(call: Call, model: onnx.ModelProto, blocks: Blocks) -> Outputs:
    call.omit("packed", "the codes are a tensor of ONNX's own 4-bit type")
    codes, scale, *zero_points = (part.T for part in _weights_of(model, "DequantizeLinear"))
    parts: Outputs = {"codes": codes.astype(np.uint8 if zero_points else np.int8), "scale": scale.astype(np.float32)}
    return parts | {"zero_point": zero_points[0].astype(np.uint8)} if zero_points else parts


def _to_bnb4(call: Call, model: onnx.ModelProto, blocks: Blocks) -> Outputs:
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    call.using("MatMulBnb4Quantizer")
    quantizer = MatMulBnb4Quantizer(model, _BNB4_TYPES[blocks.format], blocks.block_size)
    quantizer.process()
    packed, peaks = _weights_of(quantizer.model.model, "MatMulBnb4")
    every_code = np.arange(1, 240, 34, dtype=np.uint8)
    table = _read_bnb4(call, every_code, np.ones(1, np.float32), Blocks(blocks.format, 16, 1, "float32", [1, 16]))[0]
    codes = table[high_nibbles_first(packed, blocks.shape)]
    return {"codes": codes, "scale": peaks[None].astype(np.float32), "packed": packed[None]}


def block_dequantize(call: Call, packed: Array, scale: Array, zero_point: Array | None, **arguments: Any) -> Outputs:
    blocks = Blocks.among(arguments)
    _require(blocks)
    if blocks.format in _BNB4_TYPES:
        blocks.require_type("float32")
        call.using("MatMulBnb4 of the identity", native=False)
        return {"y": _read_bnb4(call, packed, scale, blocks)}
    blocks.require_type("float32", "float16")
    supported_if(blocks.shape[1] * blocks.bits % 8 == 0, "a row fills whole bytes")
    call.using("GatherBlockQuantized")
    graph = Graph()
    rows, scales = graph.fed(np.arange(len(packed))), graph.constant(_typed(scale, blocks))
    zeros = None if zero_point is None else graph.constant(packed_rows(zero_point, blocks.bits))
    settings = {"bits": blocks.bits, "block_size": blocks.block_size, "gather_axis": 0, "quantize_axis": 1}
    y = graph.node("GatherBlockQuantized", graph.constant(packed), rows, scales, zeros, domain=MICROSOFT, **settings)
    return {"y": run(call, graph, y).astype(np.float32)}


def _read_bnb4(call: Call, packed: Array, scale: Array, blocks: Blocks) -> Array:
    graph, (rows, columns) = Graph(), blocks.shape
    operands = (
        graph.fed(np.eye(columns, dtype=np.float32)),
        graph.constant(packed.ravel()),
        graph.constant(scale.ravel()),
    )
    settings = {"K": columns, "N": rows, "block_size": blocks.block_size, "quant_type": _BNB4_TYPES[blocks.format]}
    return run(call, graph, graph.node("MatMulBnb4", *operands, domain=MICROSOFT, **settings)).T
