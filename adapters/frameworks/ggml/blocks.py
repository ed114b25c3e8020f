"""The quantizers that llama-quantize calls, and the row dequantizers."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.blocks import Blocks
from qconform.adapters.frameworks.ggml import library
from qconform.adapters.frameworks.gguf_blocks import TYPE_NAMES, parts_of

#: The values of `enum ggml_type`, which GGUF files fix for good.
_TYPES = {"Q4_0": 2, "Q4_1": 3, "Q5_0": 6, "Q5_1": 7, "Q8_0": 8, "MXFP4": 39, "NVFP4": 40}
_TYPES |= {f"Q{bits}_K": 8 + bits for bits in range(2, 7)}


def block_quantize(call: Call, x: Array, **params: Any) -> Outputs:
    blocks = Blocks(shape=list(x.shape), **params)
    base, kind, (rows, columns) = library("base"), _type(blocks), x.shape
    blocks.require_method("imatrix")
    blocks.require_one_exponent_rule()
    call.using(f"ggml_quantize_chunk, {TYPE_NAMES[blocks.format]}" + ", importance matrix" * bool(blocks.method))
    base.ggml_row_size.restype = ctypes.c_size_t
    packed = np.zeros((rows, base.ggml_row_size(kind, ctypes.c_int64(columns))), np.uint8)
    importance = np.ones(columns, np.float32)
    sizes = map(ctypes.c_int64, (0, rows, columns))
    base.ggml_quantize_chunk(kind, x.ctypes, packed.ctypes, *sizes, importance.ctypes if blocks.method else None)
    if blocks.format.endswith("_k"):
        return {"y": _read(packed, blocks), "packed": packed}
    parts = parts_of(packed, blocks.shape, blocks.format, lambda data: _read(data, blocks))
    return {"y": _read(packed, blocks), **parts} if blocks.method else parts


def block_dequantize(call: Call, packed: Array, **arguments: Any) -> Outputs:
    blocks = Blocks.among(arguments)
    _type(blocks)
    blocks.require_type("float32")
    call.using("dequantize_row")
    return {"y": _read(packed, blocks)}


def _type(blocks: Blocks) -> int:
    supported_if(hasattr(library("base"), _reader(blocks)), "this release has no such format")
    return _TYPES[TYPE_NAMES[blocks.format]]


def _reader(blocks: Blocks) -> str:
    return "dequantize_row_" + TYPE_NAMES[blocks.format].lower().replace("_k", "_K")


def _read(packed: Array, blocks: Blocks) -> Array:
    y = np.empty(blocks.shape, np.float32)
    getattr(library("base"), _reader(blocks))(packed.ctypes, y.ctypes, ctypes.c_int64(y.size))
    return y
