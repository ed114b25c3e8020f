from __future__ import annotations

from typing import Any

import torch

from qconform.adapters.api import Call, Outputs, supported_if
from qconform.adapters.arguments.kernels import Kernel
from qconform.adapters.frameworks.torch import get, put, using_threads


def integer_matmul(call: Call, **arguments: Any) -> Outputs:
    """The product behind torchao's int8 layers."""
    kernel = Kernel.of_sums(arguments)
    a, b = kernel.x.to("int8"), kernel.w.to("int8")
    supported_if(a.symmetric and b.symmetric, "torch._int_mm has no zero points")
    supported_if(a.values.ndim == b.values.ndim == 2, "torch._int_mm takes single matrices only")
    tiled = len(a.values) > 16 and not any(size % 8 for size in b.values.shape)
    supported_if(call.device == "cpu" or tiled, "on CUDA, torch._int_mm takes over 16 rows, and other sizes in eights")
    call.using("torch._int_mm")
    with using_threads(kernel.threads):
        return {"y": get(call, torch._int_mm(put(call, a.values), put(call, b.values)))}
