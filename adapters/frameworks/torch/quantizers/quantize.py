"""Three families: the eager quantized tensors, PT2E's decomposed ops, and torchao's primitives."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np
import torch

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.arguments.formats import Quantizer, pack_nibbles, unpack_nibbles
from qconform.adapters.frameworks.torch import QUANTIZED_TYPES, get, needs_torchao, put, select


def parameters(call: Call, x: Array, scale: Any, zero_point: Any, axis: int | None) -> tuple[Any, ...]:
    """The arguments that follow the tensor in torch's ops: numbers, or tensors and the axis."""
    if axis is None:
        return np.asarray(scale, np.float32).item(), np.asarray(zero_point).item()
    scales = put(call, per_channel(scale, x.shape[axis], "float32"))
    return scales, put(call, per_channel(zero_point, x.shape[axis], "int32")), axis % x.ndim


def quantize(call: Call, x: Array, **params: Any) -> Outputs:
    select(call, ops_only=True)
    quantizer = Quantizer(**params)
    if call.variant in _ROUTES:
        supported_if(quantizer.saturate, "its float8 quantizers always saturate")
        y = _ROUTES[call.variant](call, "quantize", x, quantizer.float_dtype, quantizer)
        return {"y": get(call, y.float() if quantizer.is_float8 else y)}
    quantized = _eager_type(call, quantizer)
    name = f"quantize_per_{quantizer.granularity}"
    supported_if(quantizer.whole_range, f"torch.{name} always uses the type's whole range")
    call.using(f"torch.{name}{quantizer.width}")
    grid = parameters(call, x, quantizer.scale, quantizer.zero_point, quantizer.axis)
    codes = get(call, getattr(torch, name)(put(call, x), *grid, quantized).int_repr())
    return {"y": unpack_nibbles(codes, x.shape) if quantizer.bits == 4 else codes}


def dequantize(call: Call, x: Array, **params: Any) -> Outputs:
    select(call, ops_only=True)
    quantizer = Quantizer(**params)
    if call.variant in _ROUTES:
        return {"y": get(call, _ROUTES[call.variant](call, "dequantize", x, _code_type(quantizer), quantizer).float())}
    quantized = _eager_type(call, quantizer)
    call.using(f"torch.Tensor.dequantize, per {quantizer.granularity}{quantizer.width}")
    grid = parameters(call, x, quantizer.scale, quantizer.zero_point, quantizer.axis)
    if quantizer.bits == 4:
        codes = torch._empty_affine_quantized(x.shape, scale=grid[0], zero_point=grid[1], dtype=quantized)
        packed = put(call, pack_nibbles(x))
        torch.empty(0, dtype=torch.uint8).set_(codes.untyped_storage())[: len(packed)] = packed
    else:
        codes = getattr(torch, f"_make_per_{quantizer.granularity}_quantized_tensor")(put(call, x), *grid)
    return {"y": get(call, codes.dequantize())}


def _eager_type(call: Call, quantizer: Quantizer) -> torch.dtype:
    supported_if(not quantizer.is_half, "quantized tensors convert from and to float32 only")
    supported_if(quantizer.block_size is None, "a quantized tensor has one scale, or one a channel")
    if quantizer.dtype == "uint4":
        supported_if(quantizer.axis is None and call.device == "cpu", "quint4x2 has a per-tensor CPU kernel only")
        return torch.quint4x2
    supported_if(quantizer.dtype in QUANTIZED_TYPES, f"there are no quantized tensors of {quantizer.dtype}")
    return QUANTIZED_TYPES[quantizer.dtype]


def _code_type(quantizer: Quantizer) -> str:
    """PT2E and torchao keep 4-bit codes in bytes, with their own range."""
    return quantizer.dtype if quantizer.is_float8 else quantizer.storage


def _decomposed(call: Call, verb: str, x: Array, x_type: str, quantizer: Quantizer) -> torch.Tensor:
    supported_if(not quantizer.dtype.endswith("fnuz"), "the decomposed ops have no fnuz types")
    limits = quantizer.qmin, quantizer.qmax, getattr(torch, _code_type(quantizer))
    real = getattr(torch, quantizer.float_dtype)
    options: dict[str, Any]
    if quantizer.block_size is None:
        name = f"{verb}_per_{quantizer.granularity}"
        grid = list(parameters(call, x, quantizer.scale, quantizer.zero_point, quantizer.axis))
        options = {"out_dtype": real} if verb == "dequantize" else {}
    else:
        rows = x.ndim == 2 and quantizer.axis in (1, -1) and x.shape[1] % quantizer.block_size == 0
        supported_if(rows and quantizer.block_size > 1, "its groups are whole blocks along the rows of a matrix")
        supported_if(not quantizer.is_float8, "its groups are for integer codes")
        name = f"{verb}_per_channel_group"
        grid = [put(call, values) for values in quantizer.parameters(x.shape)]
        options = {"group_size": quantizer.block_size, **({"output_dtype": real} if verb == "dequantize" else {})}
    call.using(f"torch.ops.quantized_decomposed.{name}" + ", float8" * quantizer.is_float8)
    source = put(call, x).to(getattr(torch, x_type))
    return getattr(torch.ops.quantized_decomposed, name)(source, *grid, *limits, **options)


def _primitive(call: Call, verb: str, x: Array, x_type: str, quantizer: Quantizer) -> torch.Tensor:
    needs_torchao()
    primitives = importlib.import_module("torchao.quantization.quant_primitives")
    supported_if(quantizer.dtype != "uint16", "torchao has no uint16")
    block = _block_shape(x, quantizer)
    counts = [size // max(length, 1) or 1 for size, length in zip(x.shape, block, strict=True)]
    real, code = getattr(torch, quantizer.float_dtype), getattr(torch, _code_type(quantizer))
    scale, zero_point = (put(call, values).reshape(counts) for values in quantizer.parameters(x.shape))
    source = put(call, x).to(getattr(torch, x_type))
    if quantizer.is_float8:
        name = f"_{verb}_affine_float8"
        call.using(f"torchao.quantization.quant_primitives.{name}")
        return getattr(primitives, name)(source, scale.to(real), code if verb == "quantize" else real)
    call.using(f"torchao.quantization.{verb}_affine")
    options = {"output_dtype": real} if verb == "dequantize" else {}
    arguments = block, scale.to(real), zero_point, code, quantizer.qmin, quantizer.qmax
    return getattr(primitives, f"{verb}_affine")(source, *arguments, **options)


def _block_shape(x: Array, quantizer: Quantizer) -> tuple[int, ...]:
    """The shape of the part of x that shares a scale."""
    if quantizer.axis is None:
        return tuple(x.shape)
    block = list(x.shape) if quantizer.block_size is None else [1] * x.ndim
    block[quantizer.axis] = quantizer.block_size or 1
    supported_if(x.shape[quantizer.axis] % block[quantizer.axis] == 0, "torchao has whole blocks only")
    return tuple(block)


_ROUTES = {"pt2e": _decomposed, "torchao": _primitive}
