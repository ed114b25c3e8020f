"""On qint8 operands, MegEngine's plain functions yield their sums as qint32."""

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
    return _run(call, functional.matmul, Kernel.of_sums(arguments))


def integer_conv2d(call: Call, **arguments: Any) -> Outputs:
    kernel = Kernel.of_sums(arguments)
    if kernel.groups > 1:
        kernel.w = kernel.w.holding(kernel.w.values.reshape(kernel.groups, -1, *kernel.w.values.shape[1:]))
    geometry = {"stride": kernel.stride, "padding": kernel.symmetric_padding(), "dilation": kernel.dilation}
    return _run(call, functional.conv2d, kernel, groups=kernel.groups, **geometry)


def _run(call: Call, function: Callable[..., Any], kernel: Kernel, **geometry: Any) -> Outputs:
    supported_if(kernel.x.symmetric and kernel.w.symmetric, "its qint8 has no zero point")
    implemented_if(call.device == "cpu" and kernel.threads == 1, "use a GPU or several threads")
    call.using(f"megengine.functional.{function.__name__}, qint8")
    x, w = (put(call, codes.to("int8").values.view(dtypes.qint8(1.0))) for codes in (kernel.x, kernel.w))
    return {"y": get(call, function(x, w, **geometry)).view(np.int32)}
