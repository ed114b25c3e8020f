from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.unweighted import Codes, Output, input_of
from qconform.adapters.frameworks.litert.elementwise import output_for
from qconform.adapters.frameworks.litert.interpreter import run
from qconform.adapters.frameworks.litert.model import Operator, constant, fed, options, result


def reduction_api(variant: str, name: str, dtype: str, rank: int, axes: Sequence[int], keep_dims: bool) -> str:
    own_loop = (variant, name, rank, sorted(axes), keep_dims) == ("builtin", "MEAN", 4, [1, 2], True)
    return f"{name}, {dtype}{', over height and width' * (own_loop and dtype != 'int16')}"


def reduced(call: Call, name: str, x: Codes, y: Output, axes: list[int], keep_dims: bool) -> Array:
    shape = [1 if axis in axes else size for axis, size in enumerate(x.values.shape) if keep_dims or axis not in axes]
    inputs, output = [fed(*x), constant(np.array(axes, np.int32))], result(shape, y.dtype, y.scale, y.zero_point)
    call.using(reduction_api(call.variant, name, y.dtype, x.values.ndim, axes, keep_dims))
    return run(call, Operator(name, inputs, [output], options("Reducer", keepDims=keep_dims)))


def qmean(call: Call, x: Array, axes: list[int], keep_dims: bool, **params: Any) -> Outputs:
    return {"y": reduced(call, "MEAN", input_of(x, params), output_for(call, params), axes, keep_dims)}


def qsum(call: Call, x: Array, axes: list[int], keep_dims: bool, **params: Any) -> Outputs:
    return {"y": reduced(call, "SUM", input_of(x, params), output_for(call, params), axes, keep_dims)}
