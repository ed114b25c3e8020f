from __future__ import annotations

from typing import Any

from megengine.autodiff import GradManager
from megengine.core.tensor import dtype as dtypes
from megengine.quantization import FakeQuantize, QuantMode, create_qparams

from qconform.adapters.api import Array, Call, Outputs, broadcastable, implemented_if, supported_if
from qconform.adapters.arguments.formats import Quantizer
from qconform.adapters.frameworks.megengine import code_type, get, put

_FLOAT_TYPES = {"float32": "float32", "float16": "float16", "bfloat16": dtypes.bfloat16}


def _quantized_type(call: Call, quantizer: Quantizer) -> Any:
    supported_if(quantizer.axis is None, "a quantized type has one scale for the whole tensor")
    supported_if(not quantizer.is_float8 and quantizer.bits != 16, f"it has no quantized {quantizer.dtype}")
    castable = call.device == "cpu" or (quantizer.bits == 8 and not quantizer.is_half)
    implemented_if(castable, "cast half floats or 4-bit codes on CUDA")
    scale, zero_point = (values.item() for values in quantizer.parameters(()))
    make = getattr(dtypes, f"q{quantizer.dtype}")
    if quantizer.dtype.startswith("u"):
        return make(scale, zero_point)
    supported_if(zero_point == 0, f"q{quantizer.dtype} has no zero point")
    return make(scale)


def quantize(call: Call, x: Array, **params: Any) -> Outputs:
    quantizer = Quantizer(**params)
    supported_if(quantizer.whole_range, "a cast always uses the type's whole range")
    quantized = _quantized_type(call, quantizer)
    call.using(f"megengine.Tensor.astype(q{quantizer.dtype})" + ", from half precision" * quantizer.is_half)
    source = put(call, x).astype(_FLOAT_TYPES[quantizer.float_dtype])
    return {"y": get(call, source.astype(quantized)).view(quantizer.storage)}


def dequantize(call: Call, x: Array, **params: Any) -> Outputs:
    quantizer = Quantizer(**params)
    quantized = _quantized_type(call, quantizer)
    call.using(f"megengine.Tensor.astype({quantizer.float_dtype}), from q{quantizer.dtype}")
    y = put(call, x.view(quantized)).astype(_FLOAT_TYPES[quantizer.float_dtype])
    return {"y": get(call, y.astype("float32"))}


def fake_quantize(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    given = Quantizer(**params)
    codes = code_type(given.dtype, given.qmin, given.qmax)
    grid = (put(call, broadcastable(values, x.ndim, given.axis)) for values in (given.scale, given.zero_point))
    parameters = create_qparams(QuantMode.ASYMMERTIC, codes, *grid)
    source = put(call, x)
    call.using("megengine.quantization.FakeQuantize")
    with GradManager().attach([source]) as tape:
        y = FakeQuantize(codes)(source, parameters)
        tape.backward(y, put(call, grad))
    return {"y": get(call, y), "dx": get(call, source.grad)}
