"""The pattern that NNCF's weight compression writes, which the plugin runs as one FullyConnected."""

from __future__ import annotations

from typing import Any

import numpy as np
import openvino
from openvino import Type
from openvino import opset13 as ops

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.weight_only import Product
from qconform.adapters.frameworks.openvino.compiled import run

_CODES = {
    "uint2": Type.u2,
    "uint4": Type.u4,
    "int4": Type.i4,
    "uint8": Type.u8,
    "int8": Type.i8,
    "nf4": Type.nf4,
    "float4_e2m1fn": Type.f4e2m1,
    "float8_e4m3fn": Type.f8e4m3,
}
_REALS = {"float32": Type.f32, "float16": Type.f16, "bfloat16": Type.bf16}
_SETTINGS: dict[str | None, dict[str, Any]] = {
    None: {},
    "float32": {"EXECUTION_MODE_HINT": "ACCURACY"},
    "float16": {"INFERENCE_PRECISION_HINT": "f16", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0},
    "bfloat16": {"INFERENCE_PRECISION_HINT": "bf16", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0},
    "int8": {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 32},
}


def weight_only_matmul(call: Call, **arguments: Any) -> Outputs:
    product = Product(**arguments)
    implemented_if(product.w_dtype not in ("uint3", "uint6"), "pack its types u3 and u6")
    supported_if(product.w_dtype in _CODES, f"its compressed weights cannot be {product.w_dtype}")
    supported_if(product.offset is None, "its compressed weights have zero points, and no offsets")
    supported_if(not product.fed, "only constants are compressed weights")
    product.require_plain_blocks()
    real = _REALS[product.float_dtype]
    x = ops.parameter(list(product.x.shape), real)
    y = ops.matmul(x, _weights(product, real), transpose_a=False, transpose_b=True)
    if product.bias is not None:
        y = ops.add(y, ops.constant(product.bias, real))
    feed = ops.constant(product.x, real)
    api = f"MatMul of {product.float_dtype} and {product.w_dtype}"
    api += ", fractional zero points" * (product.is_integer and not product.has_whole_zero_points)
    api += f", accuracy {product.accuracy}" * bool(product.accuracy)
    result = run(call, api, openvino.Model([y], [x]), [feed.get_tensor_view()], settings=_SETTINGS[product.accuracy])
    return {"y": result.astype(np.float32)}


def _weights(product: Product, real: Type) -> openvino.Node:
    """Blocks have an axis of their own, unless each is a whole row."""
    blocks = [product.out, -1, product.block_size] if product.block_size < product.k else [product.out, -1]
    one_a_block = [*blocks[:-1], 1]

    def codes(values: Array, shape: list[int]) -> openvino.Node:
        return ops.convert(ops.constant(values.reshape(shape).astype(product.w.dtype), _CODES[product.w_dtype]), real)

    weights = codes(product.w, blocks)
    if product.zero_point is not None and not product.has_whole_zero_points:
        weights = ops.subtract(weights, ops.constant(product.zero_point.reshape(one_a_block), real))
    elif product.w_dtype.startswith("uint"):
        weights = ops.subtract(weights, codes(product.zero_points, one_a_block))
    elif product.zero_point is not None:
        weights = ops.subtract(weights, codes(product.zero_point, one_a_block))
    weights = ops.multiply(weights, ops.constant(product.scale.reshape(one_a_block), real))
    return ops.reshape(weights, list(product.w.shape), special_zero=False) if len(blocks) > 2 else weights
