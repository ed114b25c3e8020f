"""`gguf.quants`, which llama.cpp's converter writes files with."""

from __future__ import annotations

from typing import Any

from gguf import GGMLQuantizationType, quants

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.blocks import Blocks
from qconform.adapters.frameworks.gguf_blocks import TYPE_NAMES, parts_of


def block_quantize(call: Call, x: Array, **params: Any) -> Outputs:
    blocks = Blocks(shape=list(x.shape), **params)
    kind = _type(blocks)
    supported_if(not blocks.format.endswith(("_k", "nvfp4")), "gguf reads this format, and cannot write it")
    blocks.require_method()
    blocks.require_one_exponent_rule()
    call.using("gguf.quants.quantize")
    return parts_of(quants.quantize(x, kind), blocks.shape, blocks.format, lambda data: quants.dequantize(data, kind))


def block_dequantize(call: Call, packed: Array, **arguments: Any) -> Outputs:
    blocks = Blocks.among(arguments)
    kind = _type(blocks)
    blocks.require_type("float32")
    call.using("gguf.quants.dequantize")
    return {"y": quants.dequantize(packed, kind)}


def _type(blocks: Blocks) -> GGMLQuantizationType:
    supported_if(TYPE_NAMES[blocks.format] in GGMLQuantizationType.__members__, "this release has no such format")
    return GGMLQuantizationType[TYPE_NAMES[blocks.format]]
