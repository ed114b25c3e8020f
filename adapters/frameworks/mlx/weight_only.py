from __future__ import annotations

from typing import Any

import mlx.core as mx
import numpy as np

from qconform.adapters.api import Call, Outputs, supported_if
from qconform.adapters.arguments.weight_only import Product, bit_stream, exponent_bytes, held
from qconform.adapters.frameworks.mlx import get, put

_FLOAT_MODES = {("float4_e2m1fn", 32): "mxfp4", ("float4_e2m1fn", 16): "nvfp4", ("float8_e4m3fn", 32): "mxfp8"}


def weight_only_matmul(call: Call, **arguments: Any) -> Outputs:
    product = Product(**arguments)
    product.require_one_kernel()
    supported_if(product.bias is None, "quantized_matmul takes no bias")
    mode, scales, biases = _affine(product) if product.is_integer else _floats(product)
    codes = np.array(mx.to_fp8(mx.array(product.w))) if mode == "mxfp8" else product.unsigned_codes
    words = mx.array(bit_stream(codes, product.bits).view("<u4"))
    call.using(f"mlx.core.quantized_matmul, {mode}")
    layout = {"transpose": True, "group_size": product.block_size, "bits": product.bits, "mode": mode}
    return {"y": get(call, mx.quantized_matmul(put(product.x, product.float_dtype), words, scales, biases, **layout))}


def _affine(product: Product) -> tuple[str, mx.array, mx.array]:
    product.require_plain_blocks((32, 64, 128))
    real = product.float_dtype
    return "affine", put(product.scale, real), put(product.value_of(0, real), real)


def _floats(product: Product) -> tuple[str, mx.array, None]:
    mode = _FLOAT_MODES.get((product.w_dtype, product.block_size), "")
    supported_if(mode and product.offset is None, "its float formats are MXFP4, MXFP8 and NVFP4")
    product.require_plain_blocks()
    if mode == "nvfp4":
        return mode, mx.to_fp8(mx.array(held("scales", product.scale, "float8_e4m3fn"))), None
    return mode, mx.array(exponent_bytes(product.scale)), None
