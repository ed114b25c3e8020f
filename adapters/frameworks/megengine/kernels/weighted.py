"""MegEngine's quantized modules. Its qint8 has no zero point, so a case with one runs as quint8."""

from __future__ import annotations

from typing import Any

import numpy as np
from megengine.core.tensor import dtype as dtypes
from megengine.module import quantized

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.kernels import Codes, Kernel, as_codes
from qconform.adapters.frameworks.megengine import get, put


def qlinear(call: Call, **arguments: Any) -> Outputs:
    layer = _Layer(call, arguments)
    supported_if(layer.x.dtype == "int8" or not layer.kernel.relu, "its ReLU takes qint8, which has no zero point")
    module = (quantized.LinearRelu if layer.kernel.relu else quantized.Linear)(dtype=_type(layer.y))
    return layer.run("Linear", module, layer.x, layer.w, layer.bias([-1]))


def qconv2d(call: Call, **arguments: Any) -> Outputs:
    layer = _Layer(call, arguments)
    kernel, w = layer.kernel, layer.w.values
    module = (quantized.ConvRelu2d if kernel.relu else quantized.Conv2d)(
        w.shape[1] * kernel.groups, len(w), w.shape[2:], groups=kernel.groups, **layer.geometry()
    )
    grouped = w.reshape(kernel.groups, -1, *w.shape[1:]) if kernel.groups > 1 else w
    kind = ", depthwise" * kernel.depthwise + ", dilated" * (kernel.dilation != (1, 1))
    name = type(module).__name__ + kind
    return layer.run(name, module, layer.x, layer.w.holding(grouped), layer.bias([1, -1, 1, 1], required=True))


def qconv_transpose2d(call: Call, **arguments: Any) -> Outputs:
    layer = _Layer(call, arguments)
    kernel, w = layer.kernel, layer.w.values
    plain = kernel.real_bias is None and kernel.groups == 1 and not kernel.relu
    supported_if(plain, "the quantized ConvTranspose2d has no bias, groups or ReLU")
    supported_if(layer.x.dtype == "int8", "ConvTranspose2d takes qint8, which has no zero point")
    module = quantized.ConvTranspose2d(
        *w.shape[:2], w.shape[2:], output_padding=kernel.output_padding, bias=False, **layer.geometry()
    )
    return layer.run("ConvTranspose2d", module, layer.x, layer.w, None)


def qbatch_matmul(call: Call, **arguments: Any) -> Outputs:
    """The module multiplies its weights, which are `a` here, by its input."""
    layer = _Layer(call, arguments)
    kernel, a, b = layer.kernel, layer.x.values, layer.w.values
    supported_if(layer.x.dtype == "int8", "BatchMatMulActivation takes qint8, which has no zero point")
    supported_if(a.ndim == b.ndim == 3 and len(a) == len(b), "BatchMatMulActivation takes two batches of one size")
    batch, rows, depth = a.shape
    reason = "its bias has a value a row, which the float module adds to the columns, so both need a square result"
    supported_if(kernel.bias is None or rows == kernel.outputs, reason)
    mode = "relu" if kernel.relu else "identity"
    module = quantized.BatchMatMulActivation(batch, depth, rows, nonlinear_mode=mode, dtype=_type(layer.y))
    bias = np.zeros(rows, np.int32) if kernel.bias is None else kernel.bias
    weights = layer.x.holding(a[..., None, None])
    return layer.run("BatchMatMulActivation", module, layer.w, weights, layer.typed_bias(bias.reshape(1, -1, 1, 1)))


def _type(codes: Codes) -> Any:
    scale = float(codes.scale)
    return dtypes.qint8(scale) if codes.dtype == "int8" else dtypes.quint8(scale, int(codes.zero_point))


class _Layer:
    def __init__(self, call: Call, arguments: dict[str, Any]) -> None:
        self.call = call
        self.kernel = kernel = Kernel(arguments)
        kernel.require_whole_range()
        supported_if(not kernel.w.per_channel, "a quantized type has one scale for the whole tensor")
        implemented_if(not kernel.channels_last, "use channels-last tensors")
        implemented_if(kernel.threads == 1, "use several threads")
        operands = kernel.x, kernel.w, kernel.y
        dtype = "int8" if kernel.x.dtype == "int8" and all(codes.symmetric for codes in operands) else "uint8"
        implemented_if(call.device == "cpu", "use the packed layouts that its CUDA int8 kernels need")
        self.x, self.w, self.y = (codes.to(dtype) for codes in operands)

    def geometry(self) -> dict[str, Any]:
        kernel = self.kernel
        padding = kernel.symmetric_padding()
        return {"stride": kernel.stride, "padding": padding, "dilation": kernel.dilation, "dtype": _type(self.y)}

    def typed_bias(self, bias: Array) -> Array:
        """An int32 bias in the very type that the modules cast theirs to."""
        typed: Array = bias.view(dtypes.qint32(float(self.x.scale) * float(self.w.scale)))
        return typed

    def bias(self, shape: list[int], required: bool = False) -> Array | None:
        kernel = self.kernel
        if kernel.float_bias is not None:
            return kernel.float_bias.reshape(shape)
        if kernel.bias is None and not required:
            return None
        return self.typed_bias(kernel.integer_bias("").reshape(shape))

    def run(self, name: str, module: Any, x: Codes, weights: Codes, bias: Array | None) -> Outputs:
        self.call.using(f"megengine.module.quantized.{name}, q{x.dtype}")
        module.weight = put(self.call, weights.values.view(_type(weights)))
        module.bias = None if bias is None else put(self.call, bias)
        module.eval()
        y = module(put(self.call, x.values.view(_type(x))))
        if y.dtype.name != self.y.dtype:
            raise TypeError(f"the module was asked for q{self.y.dtype} and yields {y.dtype.name}")
        return {"y": as_codes(get(self.call, y).view(x.dtype), self.kernel.y.dtype)}
