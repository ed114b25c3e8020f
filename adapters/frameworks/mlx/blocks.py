"""`mlx.core.quantize` and `dequantize`. NVFP4's `global_scale` is the tensor's peak, which is 6 * 448 of its scale."""

from __future__ import annotations

from typing import Any

import mlx.core as mx
import numpy as np

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.blocks import Blocks, e8m0_bytes, e8m0_values, in_words, unpacked
from qconform.adapters.frameworks.mlx import get, put

_FLOAT_MODES = {"mxfp4": "mxfp4", "mxfp8_e4m3": "mxfp8", "nvfp4": "nvfp4", "nvfp4_one_level": "nvfp4"}
_REACH = np.float32(6 * 448)


def block_quantize(call: Call, x: Array, **params: Any) -> Outputs:
    blocks = Blocks(shape=list(x.shape), **params)
    settings, weights = _settings(blocks), put(x, blocks.float_dtype)
    blocks.require_method()
    blocks.require_one_exponent_rule()
    call.using(f"mlx.core.quantize, {settings['mode']}")
    peak = mx.abs(weights).max().astype(mx.float32) if blocks.format == "nvfp4" else None
    words, scales, *biases = mx.quantize(weights, global_scale=peak, **settings)
    packed = blocks.row_bytes(get(call, words))
    if biases:
        codes = unpacked(packed, blocks.bits, x.shape[1])
        return {"codes": codes, "scale": get(call, scales), "offset": get(call, biases[0]), "packed": packed}
    if blocks.family == "mx":
        parts = {"scale": e8m0_values(get(call, scales))}
    else:
        parts = {"scale": get(call, mx.from_fp8(scales, mx.float32))}
    if peak is not None:
        parts["tensor_scale"] = np.asarray(get(call, peak) / _REACH)
    ones = _scales(np.ones(scales.shape, np.float32), blocks)
    return {"codes": get(call, mx.dequantize(words, ones, dtype=mx.float32, **settings)), **parts, "packed": packed}


def block_dequantize(
    call: Call, packed: Array, scale: Array, offset: Array | None, tensor_scale: Array | None, **arguments: Any
) -> Outputs:
    blocks = Blocks.among(arguments)
    settings = _settings(blocks)
    call.using(f"mlx.core.dequantize, {settings['mode']}")
    y = mx.dequantize(
        mx.array(in_words(packed, "uint32")),
        _scales(scale, blocks),
        None if offset is None else put(offset, blocks.float_dtype),
        global_scale=None if tensor_scale is None else mx.array(np.asarray(tensor_scale * _REACH)),
        dtype=getattr(mx, blocks.float_dtype),
        **settings,
    )
    return {"y": get(call, y)}


def _settings(blocks: Blocks) -> dict[str, Any]:
    supported_if(blocks.family != "offset" or blocks.block_size in (32, 64, 128), "groups are of 32, 64 or 128")
    blocks.require_rows()
    blocks.require_whole_blocks()
    return {"group_size": blocks.block_size, "bits": blocks.bits, "mode": _FLOAT_MODES.get(blocks.format, "affine")}


def _scales(scale: Array, blocks: Blocks) -> mx.array:
    if blocks.family == "offset":
        return put(scale, blocks.float_dtype)
    return mx.array(e8m0_bytes(scale)) if blocks.family == "mx" else mx.to_fp8(mx.array(scale))
