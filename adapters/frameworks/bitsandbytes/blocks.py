"""The 4-bit functions of QLoRA, and the row-wise int8 of LLM.int8(), which keeps peaks in place of scales."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from bitsandbytes import functional

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.blocks import Blocks, high_nibbles_first
from qconform.adapters.frameworks.torch import get, put
from qconform.adapters.frameworks.torch.block_tensors import get_floats, put_as

_BLOCK_SIZES = (32, 64, 128, 256, 512, 1024, 2048, 4096)
_LARGEST_CODE = np.float32(127)


def block_quantize(call: Call, x: Array, **params: Any) -> Outputs:
    blocks = Blocks(shape=list(x.shape), **params)
    _require(blocks)
    blocks.require_method()
    weights = put_as(call, x, blocks.float_dtype)
    if blocks.format == "int8":
        supported_if(call.device == "cpu" or blocks.float_dtype == "float16", "the CUDA kernel takes float16 only")
        call.using("bitsandbytes.functional.int8_vectorwise_quant")
        call.omit("packed", "it keeps one signed code a byte")
        codes, peaks, _ = functional.int8_vectorwise_quant(weights)
        return {"codes": get(call, codes), "scale": get(call, peaks)[:, None] / _LARGEST_CODE}
    call.using("bitsandbytes.functional.quantize_4bit")
    data, state = functional.quantize_4bit(weights, blocksize=blocks.block_size, quant_type=blocks.format)
    packed = get(call, data).reshape(1, -1)
    codes = get(call, state.code)[high_nibbles_first(packed, blocks.shape)]
    return {"codes": codes, "scale": get(call, state.absmax)[None], "packed": packed}


def block_dequantize(call: Call, codes: Array, packed: Array, scale: Array, **arguments: Any) -> Outputs:
    blocks = Blocks.among(arguments)
    _require(blocks)
    if blocks.format == "int8":
        blocks.require_type("float32")
        call.using("bitsandbytes.functional.int8_vectorwise_dequant")
        return {"y": get(call, functional.int8_vectorwise_dequant(put(call, codes), put(call, scale * _LARGEST_CODE)))}
    call.using("bitsandbytes.functional.dequantize_4bit")
    state = functional.QuantState(
        absmax=put(call, scale.ravel()),
        shape=torch.Size(blocks.shape),
        code=functional.get_4bit_type(blocks.format, call.device),
        blocksize=blocks.block_size,
        quant_type=blocks.format,
        dtype=getattr(torch, blocks.float_dtype),
    )
    # Its fallback for odd rows would call a C++ compiler.
    with (
        torch.compiler.set_stance("force_eager") if blocks.shape[1] % 2 or blocks.block_size >= 2048 else nullcontext()
    ):
        return {"y": get_floats(call, functional.dequantize_4bit(put(call, packed.reshape(-1, 1)), state))}


def _require(blocks: Blocks) -> None:
    if blocks.format == "int8":
        supported_if((blocks.block_rows, blocks.block_size) == (1, blocks.shape[1]), "int8 has one scale a row")
    else:
        supported_if(blocks.block_size in _BLOCK_SIZES, "blocks are powers of two from 32 to 4096")
