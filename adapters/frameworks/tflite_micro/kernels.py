from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs, supported_if
from qconform.adapters.arguments.kernels import Kernel
from qconform.adapters.frameworks.litert import kernels
from qconform.adapters.frameworks.tflite_micro.interpreter import on_micro

qbatch_matmul = on_micro(kernels.qbatch_matmul)


@on_micro
def qlinear(call: Call, **arguments: Any) -> Outputs:
    kernel = _require_support(arguments)
    supported_if(kernel.w_dtype != "int4" or not kernel.w.per_channel, "its 4-bit FULLY_CONNECTED has one scale only")
    return kernels.qlinear(call, **arguments)


@on_micro
def qconv2d(call: Call, **arguments: Any) -> Outputs:
    _require_support(arguments)
    return kernels.qconv2d(call, **arguments)


@on_micro
def qconv_transpose2d(call: Call, **arguments: Any) -> Outputs:
    _require_support(arguments)
    return kernels.qconv_transpose2d(call, **arguments)


def _require_support(arguments: dict[str, Any]) -> Kernel:
    kernel = Kernel(arguments, kernels.OTHER_TYPES)
    supported_if(kernel.w.symmetric, "the format's int8 weights are symmetric, and it has no uint8 kernels")
    supported_if((kernel.x.dtype, kernel.w_dtype) != ("int16", "int4"), "its 4-bit weights go with 8-bit activations")
    return kernel
