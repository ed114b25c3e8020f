from __future__ import annotations

from typing import Any

from megengine import functional

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import by_pooling, input_of, output_of, same_grid
from qconform.adapters.frameworks.megengine import get
from qconform.adapters.frameworks.megengine.elementwise import tensor
from qconform.adapters.frameworks.megengine.pooling import qavg_pool2d


def qmean(call: Call, x: Array, **params: Any) -> Outputs:
    """Its `mean` of codes yields floats."""
    return by_pooling(qavg_pool2d, call, x, **params)


def qsum(call: Call, x: Array, axes: list[int], keep_dims: bool, **params: Any) -> Outputs:
    source = input_of(x, params)
    supported_if(same_grid(source, output_of(params)), "a sum keeps the input's grid")
    codes = tensor(call, source)
    call.using(f"megengine.functional.sum, q{x.dtype}")
    return {"y": get(call, functional.sum(codes, axes, keep_dims)).view(x.dtype)}
