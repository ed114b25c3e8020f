"""torchao's quantized tensors: each family of formats is one class, or one set of primitives."""

from __future__ import annotations

from typing import Any

import torch

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.blocks import Blocks, e8m0_bytes, e8m0_values, high_nibbles_first, unpacked
from qconform.adapters.drivers.releases import since
from qconform.adapters.frameworks.torch import get, needs_torchao, put
from qconform.adapters.frameworks.torch.block_tensors import get_bytes, get_floats, get_unsigned, put_as, put_signed

needs_torchao()
since("torchao", "0.18")

from torchao.prototype.mx_formats import kernels, mx_tensor, nvfp4_tensor  # noqa: E402
from torchao.quantization import Float8Tensor, Int8Tensor, IntxUnpackedToInt8Tensor, PerBlock, PerRow, to_nf4  # noqa: E402
from torchao.quantization import quant_primitives as primitives  # noqa: E402
from torchao.quantization.quantize_.workflows import IntxChooseQParamsAlgorithm  # noqa: E402

_MX_ELEMENTS = {
    "mxfp4": torch.float4_e2m1fn_x2,
    "mxfp6_e2m3": "fp6_e2m3",
    "mxfp6_e3m2": "fp6_e3m2",
    "mxfp8_e4m3": torch.float8_e4m3fn,
    "mxfp8_e5m2": torch.float8_e5m2,
}
_UNPACKED = "it keeps one code a byte"


def block_quantize(call: Call, x: Array, **params: Any) -> Outputs:
    blocks = Blocks(shape=list(x.shape), **params)
    blocks.require_whole_blocks()
    blocks.require_method(*["hqq"] * (blocks.family == "symmetric" and blocks.block_rows == 1))
    if blocks.family in ("mx", "nvfp4"):
        blocks.require_type("float32", "bfloat16")
    by_rows = (blocks.format, blocks.block_rows, blocks.block_size, blocks.method) == ("int8", 1, x.shape[1], None)
    return (_to_int8 if by_rows else _QUANTIZERS[blocks.family])(call, put_as(call, x, blocks.float_dtype), blocks)


def _to_mx(call: Call, x: torch.Tensor, blocks: Blocks) -> Outputs:
    element, mode = _MX_ELEMENTS[blocks.format], mx_tensor.ScaleCalculationMode
    call.using("MXTensor.to_mx" + ", RCEIL" * (blocks.exponent == "rceil"))
    tensor = mx_tensor.MXTensor.to_mx(
        x, element, blocks.block_size, *([mode(blocks.exponent)] if blocks.exponent else [])
    )
    ones = torch.ones_like(tensor.scale, dtype=torch.float32).to(tensor.scale.dtype)
    codes = mx_tensor.to_dtype(tensor.qdata, ones, element, blocks.block_size, torch.float32)
    parts = {"codes": get(call, codes), "scale": e8m0_values(get_bytes(call, tensor.scale))}
    if blocks.bits == 6:
        call.omit("packed", _UNPACKED)
        return parts
    return parts | {"packed": get_bytes(call, tensor.qdata)}


def _to_nvfp4(call: Call, x: torch.Tensor, blocks: Blocks) -> Outputs:
    call.using("NVFP4Tensor.to_nvfp4")
    whole = nvfp4_tensor.per_tensor_amax_to_scale(x.abs().max()) if blocks.format == "nvfp4" else None
    tensor = nvfp4_tensor.NVFP4Tensor.to_nvfp4(x, per_tensor_scale=whole)
    return {
        "codes": get(call, kernels.f4_unpacked_to_f32(kernels.unpack_uint4(tensor.qdata))),
        "scale": get_floats(call, tensor.scale),
        **({} if whole is None else {"tensor_scale": get(call, whole)}),
        "packed": get_bytes(call, tensor.qdata),
    }


def _to_float8(call: Call, x: torch.Tensor, blocks: Blocks) -> Outputs:
    call.using("Float8Tensor.from_hp")
    size = blocks.block_rows, blocks.block_size
    tensor = Float8Tensor.from_hp(
        x, getattr(torch, blocks.format), PerRow() if size == (1, x.shape[1]) else PerBlock(size)
    )
    codes, packed = get_floats(call, tensor.qdata), get_bytes(call, tensor.qdata)
    return {"codes": codes, "scale": get_floats(call, tensor.scale), "packed": packed}


def _to_int8(call: Call, x: torch.Tensor, blocks: Blocks) -> Outputs:
    call.using("Int8Tensor.from_hp")
    call.omit("packed", _UNPACKED)
    tensor = Int8Tensor.from_hp(x, PerRow())
    return {"codes": get(call, tensor.qdata), "scale": get_floats(call, tensor.scale)}


def _to_nf4(call: Call, x: torch.Tensor, blocks: Blocks) -> Outputs:
    call.using("to_nf4")
    call.omit("scale", "it quantizes its scales in turn")
    tensor = to_nf4(x, blocks.block_size, 1)
    packed = get(call, tensor.quantized_data)[None]
    return {"codes": get_floats(call, tensor.nf4)[high_nibbles_first(packed, blocks.shape)], "packed": packed}


def _to_intx(call: Call, x: torch.Tensor, blocks: Blocks) -> Outputs:
    algorithm = IntxChooseQParamsAlgorithm["HQQ_SCALE_ONLY" if blocks.method else "AFFINE"]
    call.using(f"IntxUnpackedToInt8Tensor.from_hp, {algorithm.name}")
    call.omit("packed", _UNPACKED)
    tensor = IntxUnpackedToInt8Tensor.from_hp(
        x,
        (blocks.block_rows, blocks.block_size),
        getattr(torch, f"int{blocks.bits}"),
        mapping_type=primitives.MappingType["SYMMETRIC" if blocks.family == "symmetric" else "ASYMMETRIC"],
        intx_choose_qparams_algorithm=algorithm,
    )
    parts = {"y": get_floats(call, tensor.dequantize())} if blocks.method else {}
    parts |= {"codes": get(call, tensor.qdata), "scale": get_floats(call, tensor.scale)}
    if blocks.family == "zero_point":
        parts["codes"] = get_unsigned(call, tensor.qdata, blocks.middle)
        parts["zero_point"] = get_unsigned(call, tensor.zero_point, blocks.middle)
    return parts


def _to_tinygemm(call: Call, x: torch.Tensor, blocks: Blocks) -> Outputs:
    """It keeps the value of the middle code. The offset is what its quantizer takes from that."""
    blocks.require_rows()
    call.using("choose_qparams_affine_tinygemm and quantize_affine_tinygemm")
    call.omit("packed", "the layout of the packed codes depends on the device")
    size, codes_of = (1, blocks.block_size), (torch.int32, 0, 15)
    scale, middle = primitives._choose_qparams_affine_tinygemm(x, primitives.MappingType.ASYMMETRIC, size, *codes_of)
    codes = primitives._quantize_affine_tinygemm(x, size, scale, middle, *codes_of)
    scale, offset = (get_floats(call, part.reshape(len(x), -1)) for part in (scale, middle - scale * blocks.middle))
    return {"codes": get_unsigned(call, codes, 0), "scale": scale, "offset": offset}


_QUANTIZERS = {
    "mx": _to_mx,
    "nvfp4": _to_nvfp4,
    "float8": _to_float8,
    "nf4": _to_nf4,
    "symmetric": _to_intx,
    "zero_point": _to_intx,
    "offset": _to_tinygemm,
}


def block_dequantize(
    call: Call,
    codes: Array,
    scale: Array,
    zero_point: Array | None,
    offset: Array | None,
    tensor_scale: Array | None,
    packed: Array,
    **params: Any,
) -> Outputs:
    blocks = Blocks(**params)
    supported_if(blocks.format != "nf4", "it reads NF4 only with scales that are quantized in turn")
    blocks.require_whole_blocks()
    dtype, size = getattr(torch, blocks.float_dtype), [blocks.block_rows, blocks.block_size]
    if blocks.family == "mx":
        call.using("mx_tensor.to_dtype")
        element = _MX_ELEMENTS[blocks.format]
        data = put(call, unpacked(packed, 6, blocks.shape[1]) if blocks.bits == 6 else packed)
        exponents = put(call, e8m0_bytes(scale)).view(torch.float8_e8m0fnu)
        y = mx_tensor.to_dtype(data.view(element) if blocks.bits == 8 else data, exponents, element, size[1], dtype)
    elif blocks.family == "nvfp4":
        call.using("NVFP4Tensor.dequantize")
        whole = None if tensor_scale is None else put(call, tensor_scale)
        scales = put_as(call, scale, "float8_e4m3fn")
        y = nvfp4_tensor.NVFP4Tensor(put(call, packed), scales, size[1], dtype, whole).dequantize()
    elif blocks.family == "float8":
        call.using("Float8Tensor.dequantize")
        data = put(call, packed).view(getattr(torch, blocks.format))
        y = Float8Tensor(data, put(call, scale), size, dtype=dtype).dequantize()
    elif offset is not None:
        supported_if(dtype == torch.float32, "it takes the value of the middle code, which only float32 holds well")
        call.using("dequantize_affine_tinygemm")
        middle = put(call, offset + scale * blocks.middle)
        y = primitives._dequantize_affine_tinygemm(
            put(call, codes).int(), size, put(call, scale), middle, torch.int32, 0, 15
        )
    else:
        call.using("IntxUnpackedToInt8Tensor.dequantize")
        shift, scales = 0 if zero_point is None else blocks.middle, put_as(call, scale, blocks.float_dtype)
        zeros = (
            torch.zeros_like(scales, dtype=torch.int8) if zero_point is None else put_signed(call, zero_point, shift)
        )
        kind = getattr(torch, f"int{blocks.bits}")
        y = IntxUnpackedToInt8Tensor(
            put_signed(call, codes, shift), scales, zeros, kind, size, dtype, None
        ).dequantize()
    return {"y": get_floats(call, y)}
