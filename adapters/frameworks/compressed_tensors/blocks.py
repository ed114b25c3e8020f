"""Scales as llm-compressor's min-max observer gets them, and the compressors that write and read checkpoints.

The library's integer codes are signed, and its global scale is the inverse of `tensor_scale`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.lifecycle.forward import quantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam, maybe_pad_tensor_for_block_quant

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.blocks import Blocks, e8m0_bytes, e8m0_values, in_words
from qconform.adapters.frameworks.torch import get, put
from qconform.adapters.frameworks.torch.block_tensors import get_bytes, get_floats, get_unsigned, put_as, put_signed

_COMPRESSORS = {
    "mxfp4": "mxfp4-pack-quantized",
    "mxfp6_e2m3": "mxfp6-pack-quantized",
    "mxfp8_e4m3": "mxfp8-quantized",
    "nvfp4": "nvfp4-pack-quantized",
    "float8_e4m3fn": "float-quantized",
}
_INTEGERS = ("symmetric", "zero_point")


def block_quantize(call: Call, x: Array, **params: Any) -> Outputs:
    blocks = Blocks(shape=list(x.shape), **params)
    args, weights = _arguments(blocks), put_as(call, x, blocks.float_dtype)
    blocks.require_method()
    blocks.require_one_exponent_rule()
    call.using(f"calculate_qparams and {_compressor(blocks).__name__}")
    whole = generate_gparam(weights.min(), weights.max()) if blocks.format == "nvfp4" else None
    scale, zero_point = calculate_qparams(*_ranges(weights, blocks), args, whole)
    state = {"weight": weights, "weight_scale": scale, "weight_zero_point": zero_point}
    stored = _compressor(blocks).compress(state | _global(whole), _scheme(args))
    codes = quantize(weights, scale, zero_point, args, torch.int8 if blocks.family in _INTEGERS else None, whole)

    parts = {"codes": get(call, codes) if blocks.family == "symmetric" else get_floats(call, codes)}
    stored_scale = stored["weight_scale"]
    parts["scale"] = e8m0_values(get(call, stored_scale)) if blocks.family == "mx" else get_floats(call, stored_scale)
    if blocks.family == "zero_point":
        parts["codes"] = get_unsigned(call, codes, blocks.middle)
        parts["zero_point"] = get_unsigned(call, zero_point, blocks.middle)
    if whole is not None:
        parts["tensor_scale"] = get(call, 1 / whole[0])
    return parts | {"packed": blocks.row_bytes(get_bytes(call, stored.get("weight_packed", stored.get("weight"))))}


def block_dequantize(
    call: Call, packed: Array, scale: Array, zero_point: Array | None, tensor_scale: Array | None, **arguments: Any
) -> Outputs:
    blocks = Blocks.among(arguments)
    args = _arguments(blocks)
    if blocks.family in ("mx", "nvfp4"):
        blocks.require_type("bfloat16")
    call.using(f"{_compressor(blocks).__name__}.decompress")
    if blocks.family in _INTEGERS:
        state = {"weight_packed": put(call, in_words(packed, "int32")), "weight_shape": torch.tensor(blocks.shape)}
    elif blocks.bits == 8:
        state = {"weight": put(call, packed).view(torch.float8_e4m3fn)}
    else:
        state = {"weight_packed": put(call, packed)}
    scale_type = "float8_e4m3fn" if blocks.family == "nvfp4" else blocks.float_dtype
    state["weight_scale"] = put(call, e8m0_bytes(scale)) if blocks.family == "mx" else put_as(call, scale, scale_type)
    if zero_point is not None:
        signed = put_signed(call, zero_point, blocks.middle)
        state["weight_zero_point"] = signed if blocks.block_rows > 1 else pack_to_int32(signed, blocks.bits, 0)
    state |= _global(None if tensor_scale is None else 1 / put(call, np.atleast_1d(tensor_scale)))
    return {"y": get_floats(call, _compressor(blocks).decompress(state, _scheme(args))["weight"])}


def _arguments(blocks: Blocks) -> QuantizationArgs:
    settings: dict[str, Any]
    if blocks.block_rows > 1:
        settings = {"strategy": "block", "block_structure": [blocks.block_rows, blocks.block_size]}
    elif blocks.block_size == blocks.shape[1] and blocks.family not in ("mx", "nvfp4"):
        settings = {"strategy": "channel"}
    else:
        blocks.require_whole_blocks()
        settings = {"strategy": "group", "group_size": blocks.block_size}
    if blocks.family == "mx":
        settings |= {"scale_dtype": torch.uint8, "zp_dtype": torch.uint8}
    elif blocks.family == "nvfp4":
        settings |= {"strategy": "tensor_group", "scale_dtype": torch.float8_e4m3fn, "zp_dtype": torch.float8_e4m3fn}
    kind = "int" if blocks.family in _INTEGERS else "float"
    return QuantizationArgs(num_bits=blocks.bits, type=kind, symmetric=blocks.family != "zero_point", **settings)


def _ranges(weights: torch.Tensor, blocks: Blocks) -> tuple[torch.Tensor, torch.Tensor]:
    whole = maybe_pad_tensor_for_block_quant(weights, (blocks.block_rows, blocks.block_size))
    tiles = whole.unflatten(1, (-1, blocks.block_size)).unflatten(0, (-1, blocks.block_rows))
    return tiles.amin((1, 3)), tiles.amax((1, 3))


def _compressor(blocks: Blocks) -> Any:
    return BaseCompressor.get_value_from_registry(_COMPRESSORS.get(blocks.format, "pack-quantized"))


def _scheme(args: QuantizationArgs) -> QuantizationScheme:
    return QuantizationScheme(targets=["Linear"], weights=args)


def _global(scale: torch.Tensor | None) -> dict[str, torch.Tensor]:
    return {} if scale is None else {"weight_global_scale": scale}
