"""The ops of LiteRT's adapter, each less what TFLite Micro's kernels do not take."""

from __future__ import annotations

from functools import partial
from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.formats import Quantizer
from qconform.adapters.arguments.functions import fixed_grid
from qconform.adapters.arguments.kernels import Kernel
from qconform.adapters.arguments.unweighted import output_of, parts_of, same_grid
from qconform.adapters.frameworks.litert import (
    activation,
    elementwise,
    embedding,
    kernels,
    lstm,
    pooling,
    reduction,
    rescale,
    resize,
)
from qconform.adapters.frameworks.litert import quantize as quantizers
from qconform.adapters.frameworks.tflite_micro.interpreter import on_micro

qadd = on_micro(elementwise.qadd)
qsub = on_micro(elementwise.qsub)
qmul = on_micro(elementwise.qmul)
qsquared_difference = on_micro(partial(elementwise.binary, name="SQUARED_DIFFERENCE"))
qbatch_matmul = on_micro(kernels.qbatch_matmul)
qlstm = on_micro(lstm.integer_lstm)
qmax_pool2d = on_micro(pooling.qmax_pool2d)
qmean = on_micro(reduction.qmean)
qsum = on_micro(reduction.qsum)
qsoftmax = on_micro(activation.qsoftmax)
requantize = on_micro(rescale.requantize)


@on_micro
def quantize(call: Call, x: Array, **params: Any) -> Outputs:
    _require_quantizer(x, Quantizer(**params))
    return quantizers.quantize(call, x, **params)


@on_micro
def dequantize(call: Call, x: Array, **params: Any) -> Outputs:
    _require_types(Quantizer(**params))
    return quantizers.dequantize(call, x, **params)


@on_micro
def fake_quantize(call: Call, x: Array, grad: Array, **params: Any) -> Outputs:
    """It has no FAKE_QUANT."""
    quantizer = Quantizer(**params)
    _require_quantizer(x, quantizer)
    call.omit("dx", "TFLite Micro computes no gradients")
    return quantizers.round_trip(call, x, quantizer)


def _require_quantizer(x: Array, quantizer: Quantizer) -> None:
    supported_if(quantizer.dtype != "uint8", "QUANTIZE yields no uint8 from floats")
    supported_if(quantizers.granularity(x, quantizer) == "tensor", "QUANTIZE takes one scale a tensor")
    _require_types(quantizer)


def _require_types(quantizer: Quantizer) -> None:
    supported_if(quantizer.bits >= 8 and not quantizer.is_half, "its quantizers take float32, and 8 or 16 bits")


@on_micro
def qlinear(call: Call, **arguments: Any) -> Outputs:
    kernel = _supported_kernel(arguments)
    supported_if(kernel.w_dtype != "int4" or not kernel.w.per_channel, "its 4-bit FULLY_CONNECTED has one scale only")
    return kernels.qlinear(call, **arguments)


@on_micro
def qconv2d(call: Call, **arguments: Any) -> Outputs:
    _supported_kernel(arguments)
    return kernels.qconv2d(call, **arguments)


@on_micro
def qconv_transpose2d(call: Call, **arguments: Any) -> Outputs:
    _supported_kernel(arguments)
    return kernels.qconv_transpose2d(call, **arguments)


def _supported_kernel(arguments: dict[str, Any]) -> Kernel:
    kernel = Kernel(arguments, kernels.OTHER_TYPES)
    supported_if(kernel.w.symmetric, "the format's int8 weights are symmetric, and it has no uint8 kernels")
    supported_if((kernel.x.dtype, kernel.w_dtype) != ("int16", "int4"), "its 4-bit weights go with 8-bit activations")
    return kernel


@on_micro
def qactivation(call: Call, function: str, **params: Any) -> Outputs:
    supported_if(function not in ("gelu", "exp"), f"it has no quantized {function}")
    if function == "tanh":
        fixed_grid("TANH", output_of(params, ["int16"]), -1, 1)
    return activation.qactivation(call, function=function, **params)


@on_micro
def qembedding(call: Call, **arguments: Any) -> Outputs:
    supported_if(arguments["w_dtype"] == "int8", "EMBEDDING_LOOKUP takes int8 tables only")
    return embedding.qembedding(call, **arguments)


@on_micro
def qavg_pool2d(call: Call, x: Array, **params: Any) -> Outputs:
    supported_if(x.dtype != "uint8", "AVERAGE_POOL_2D takes no uint8")
    return pooling.qavg_pool2d(call, x, **params)


@on_micro
def qconcat(call: Call, **params: Any) -> Outputs:
    y = output_of(params, ["int16"])
    supported_if(all(same_grid(x, y) for x in parts_of(params)), "CONCATENATION joins tensors on one grid only")
    return rescale.qconcat(call, **params)


@on_micro
def qresize(call: Call, **arguments: Any) -> Outputs:
    supported_if(arguments["mode"] == "nearest" or arguments["dtype"] == "int8", "RESIZE_BILINEAR takes int8 only")
    return resize.qresize(call, **arguments)
