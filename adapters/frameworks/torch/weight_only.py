"""Two families: ATen's products with packed weights, and `linear` with one of torchao's tensors."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np
import torch

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.weight_only import Product, bit_stream, held
from qconform.adapters.drivers.releases import since
from qconform.adapters.frameworks.torch import get, needs_torchao, put


def weight_only_matmul(call: Call, **arguments: Any) -> Outputs:
    product = Product(**arguments)
    implemented_if(product.accuracy != "int8", "use the products that quantize their activations")
    product.require_one_kernel()
    product.require_plain_blocks()
    if call.variant == "packed":
        supported_if(product.bias is None, "the packed products take no bias")
        supported_if(product.is_integer and product.bits in (4, 8), "the packed products have int4 and int8 weights")
        y = (_int4pack if product.bits == 4 else _int8pack)(call, product)
    else:
        needs_torchao()
        since("torchao", "0.18", "the layout of its weight tensors")
        _require_no_offset(product, product.offset is None)
        weights = (_integer_tensor if product.is_integer else _float_tensor)(call, product)
        by_row = product.w_dtype == "int8" and product.block_size == product.k
        call.using(f"linear with torchao's {type(weights).__name__}" + ", one scale a row" * by_row)
        bias = None if product.bias is None else real(call, product, product.bias)
        y = torch.nn.functional.linear(real(call, product, product.x), weights, bias)
    return {"y": product.shaped(get(call, y.float()))}


def real(call: Call, product: Product, values: Array) -> torch.Tensor:
    return put(call, values).to(getattr(torch, product.float_dtype))


def _int4pack(call: Call, product: Product) -> torch.Tensor:
    since("torch", "2.6", "the int4 product")
    product.require_plain_blocks((32, 64, 128, 256))
    supported_if(product.out % 16 == 0, "the int4 product needs a multiple of 16 outputs")
    pairs = np.stack([product.scale.T, product.value_of(8, product.float_dtype).T], axis=-1)
    x, grid = real(call, product, product.rows), real(call, product, np.ascontiguousarray(pairs))
    codes, aten = product.unsigned_codes, torch.ops.aten
    if call.device == "cpu":
        call.using("torch._weight_int4pack_mm_for_cpu")
        packed = aten._convert_weight_to_int4pack_for_cpu(put(call, codes.astype(np.int32)), 1)
        return aten._weight_int4pack_mm_for_cpu(x, packed, product.block_size, grid)
    supported_if(product.float_dtype == "bfloat16", "the int4 product takes bfloat16 on CUDA")
    call.using("torch._weight_int4pack_mm")
    packed = aten._convert_weight_to_int4pack(put(call, codes[:, ::2] << 4 | codes[:, 1::2]), 2)
    return aten._weight_int4pack_mm(x, packed, product.block_size, grid)


def _int8pack(call: Call, product: Product) -> torch.Tensor:
    supported_if(product.is_symmetric and product.block_size == product.k, "the int8 product has one scale a row")
    if call.device == "cuda":
        since("torch", "2.9", "the int8 product on CUDA")
    call.using("torch._weight_int8pack_mm")
    scale = real(call, product, product.scale.ravel())
    return torch.ops.aten._weight_int8pack_mm(real(call, product, product.rows), put(call, product.signed_codes), scale)


def _require_no_offset(product: Product, has_none: bool) -> None:
    implemented_if(has_none or product.bits != 4, "use its packed int4 tensors, which take offsets")
    supported_if(has_none, "of its weight tensors, only those of 4 bits take an offset or a fractional zero point")


def _integer_tensor(call: Call, product: Product) -> torch.Tensor:
    """What Int8WeightOnlyConfig makes of symmetric 8-bit weights, and IntxWeightOnlyConfig of all others."""
    _require_no_offset(product, product.has_whole_zero_points)
    tensors = importlib.import_module("torchao.quantization")
    codes, scale = put(call, product.signed_codes), real(call, product, product.scale)
    if product.bits == 8 and product.is_symmetric:
        return tensors.Int8Tensor(codes, scale, [1, product.block_size], scale.dtype)
    zero_points = put(call, (product.zero_points - product.middle).astype(np.int8))
    layout = getattr(torch, f"int{product.bits}"), (1, product.block_size), scale.dtype
    return tensors.IntxUnpackedToInt8Tensor(codes, scale, zero_points, *layout, None)


def _float_tensor(call: Call, product: Product) -> torch.Tensor:
    dtype = getattr(torch, product.float_dtype)
    if product.w_dtype == "float8_e4m3fn":
        codes, scale = put(call, product.w).to(torch.float8_e4m3fn), put(call, product.scale)
        tensors = importlib.import_module("torchao.quantization")
        return tensors.Float8Tensor(codes, scale, [1, product.block_size], dtype=dtype)
    is_nvfp4 = product.w_dtype == "float4_e2m1fn" and product.block_size == 16
    implemented_if(is_nvfp4, "multiply with its tensors of NF4 and MX")
    scale = put(call, held("scales", product.scale, "float8_e4m3fn")).to(torch.float8_e4m3fn)
    tensors = importlib.import_module("torchao.prototype.mx_formats.nvfp4_tensor")
    return tensors.NVFP4Tensor(put(call, bit_stream(product.unsigned_codes, 4)), scale, 16, dtype)
