from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import input_of, output_of, same_grid
from qconform.adapters.frameworks.torch import get
from qconform.adapters.frameworks.torch.elementwise import select_engine, tensor


def qmean(call: Call, x: Array, axes: list[int], keep_dims: bool, **params: Any) -> Outputs:
    select_engine(call)
    source = input_of(x, params)
    supported_if(same_grid(source, output_of(params)), "a mean keeps the input's grid")
    kernel = "last axes" if axes[0] == x.ndim - len(axes) else "general"
    if call.variant == "qnnpack" and x.dtype == "uint8" and (x.ndim, axes) == (4, [2, 3]):
        kernel = "QNNPACK"
    call.using(f"torch.mean, {kernel} kernel")
    return {"y": get(call, tensor(call, source).mean(axes, keep_dims).int_repr())}
