from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.formats import Quantizer, pack_nibbles
from qconform.adapters.drivers.releases import since
from qconform.adapters.frameworks.litert import PACKAGE
from qconform.adapters.frameworks.litert.interpreter import CallElsewhere, run
from qconform.adapters.frameworks.litert.model import Operator, Tensor, fed, options, result


def quantize(call: Call, x: Array, **params: Any) -> Outputs:
    quantizer = Quantizer(**params)
    operator = quantize_operator(call, x, quantizer)
    kinds = f", float16 to {quantizer.dtype}" if quantizer.is_half and call.variant == "xnnpack" else quantizer.width
    call.using(f"QUANTIZE, per {granularity(x, quantizer)}{kinds}")
    return {"y": run(call, operator)}


def quantize_operator(call: Call, x: Array, quantizer: Quantizer) -> Operator:
    codes = _codes(call, x, quantizer)
    supported_if(quantizer.whole_range, "QUANTIZE always uses the type's whole range")
    whole = granularity(x, quantizer) == "tensor"
    supported_if(whole or quantizer.bits != 4, "QUANTIZE has no per-channel kernel for 4-bit codes")
    if quantizer.is_half and call.variant != "xnnpack":
        since(PACKAGE, "2.4", "the builtin QUANTIZE from float16")
    return Operator("QUANTIZE", [fed(x.astype(quantizer.float_dtype))], [codes])


def dequantize(call: Call, x: Array, **params: Any) -> Outputs:
    quantizer = Quantizer(**params)
    codes = _codes(call, x, quantizer)
    supported_if(not quantizer.is_half or call.variant == "xnnpack", "the builtin DEQUANTIZE yields float32 only")
    if quantizer.bits == 16:
        supported_if(granularity(x, quantizer) == "tensor", "DEQUANTIZE takes int16 with one scale only")
        supported_if(isinstance(call, CallElsewhere) or not np.any(quantizer.zero_point), "int16 has no zero point")
    codes = replace(codes, stored=pack_nibbles(x)) if quantizer.bits == 4 else replace(codes, feed=x)
    call.using(f"DEQUANTIZE, per {granularity(x, quantizer)}{quantizer.width}")
    return {"y": run(call, Operator("DEQUANTIZE", [codes], [result(x.shape, quantizer.float_dtype)])).astype("float32")}


def granularity(x: Array, quantizer: Quantizer) -> str:
    """A model cannot tell one channel from a whole tensor."""
    return "tensor" if quantizer.axis is None or x.shape[quantizer.axis] == 1 else "channel"


def _codes(call: Call, x: Array, quantizer: Quantizer) -> Tensor:
    supported_if(not quantizer.is_float8 and quantizer.dtype != "uint16", f"its quantizers have no {quantizer.dtype}")
    supported_if(quantizer.float_dtype != "bfloat16", "its quantizers have no bfloat16")
    supported_if(quantizer.block_size is None, "its quantizers have one scale a tensor or a channel")
    if call.variant == "xnnpack":
        supported_if(quantizer.bits == 8, "XNNPACK takes 8-bit activations only")
        supported_if(granularity(x, quantizer) == "tensor", "XNNPACK takes activations with one scale only")
        supported_if(x.size, "XNNPACK takes no empty tensors")
    if quantizer.dtype == "uint4" or (quantizer.is_half and call.variant == "xnnpack"):
        since(PACKAGE, "2.1.3", f"{quantizer.dtype} with {quantizer.float_dtype}")
    return result(x.shape, quantizer.dtype, quantizer.scale, quantizer.zero_point, quantizer.axis)


def fake_quantize(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    """FAKE_QUANT where it applies: on the builtin kernels, with one scale and 2^bits codes. Else the pair of ops."""
    quantizer = Quantizer(**params)
    call.omit("dx", "LiteRT computes no gradients")
    steps = quantizer.qmax - quantizer.qmin
    if call.variant != "xnnpack" and quantizer.axis is None and steps == 2 ** steps.bit_length() - 1:
        scale, zero_point = quantizer.parameters(x.shape)
        low, high = (float(np.float32(end - zero_point) * scale) for end in (quantizer.qmin, quantizer.qmax))
        call.using("FAKE_QUANT")
        settings = options("FakeQuant", min=low, max=high, numBits=steps.bit_length())
        return {"y": run(call, Operator("FAKE_QUANT", [fed(x)], [result(x.shape, "float32")], settings))}
    return round_trip(call, x, quantizer)


def round_trip(call: Call, x: Array, quantizer: Quantizer) -> Outputs:
    first = quantize_operator(call, x, quantizer)
    call.using(f"QUANTIZE, then DEQUANTIZE, per {granularity(x, quantizer)}")
    return {"y": run(call, first, Operator("DEQUANTIZE", first.outputs, [result(x.shape, "float32")]))}
