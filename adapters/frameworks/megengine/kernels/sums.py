"""On qint8 operands, MegEngine's functions can yield their sums as qint32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from megengine import functional
from megengine.core.tensor import dtype as dtypes

from qconform.adapters.api import Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.kernels import Kernel
from qconform.adapters.frameworks.megengine import get, put


def integer_matmul(call: Call, **arguments: Any) -> Outputs:
    kernel = Kernel.of_sums(arguments)
    supported_if(kernel.x.values.shape[:-2] == kernel.w.values.shape[:-2], "matmul does not broadcast both operands")
    return _run(call, functional.matmul, kernel)


def integer_conv2d(call: Call, **arguments: Any) -> Outputs:
    kernel = Kernel.of_sums(arguments)
    if kernel.groups > 1:
        kernel.w = kernel.w.holding(kernel.w.values.reshape(kernel.groups, -1, *kernel.w.values.shape[1:]))
    geometry = {"stride": kernel.stride, "padding": kernel.symmetric_padding(), "dilation": kernel.dilation}
    sums = dtypes.qint32(1.0)
    bias = put(call, np.zeros((1, kernel.outputs, 1, 1), np.int32).view(sums))
    function = functional.quantized.conv_bias_activation
    return _run(call, function, kernel, bias=bias, dtype=sums, groups=kernel.groups, **geometry)


def _run(call: Call, function: Callable[..., Any], kernel: Kernel, **options: Any) -> Outputs:
    implemented_if(kernel.x.symmetric and kernel.w.symmetric, "use quint8, for operands with a zero point")
    implemented_if(call.device == "cpu" and kernel.threads == 1, "use a GPU or several threads")
    call.using(f"megengine's {function.__name__}, qint8 to qint32")
    x, w = (put(call, codes.to("int8").values.view(dtypes.qint8(1.0))) for codes in (kernel.x, kernel.w))
    return {"y": get(call, function(x, w, **options)).view(np.int32)}
