from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.frameworks.executorch.pooling import image_means


def qmean(call: Call, x: Array, axes: list[int], keep_dims: bool, **params: Any) -> Outputs:
    supported_if(x.ndim == 4 and axes == [2, 3], "the backend is given the means of whole images only")
    supported_if(x.dtype == "int8", "the backend takes int8 only, and its rounding depends on the stored codes")
    means = image_means(call, x, params)
    return {"y": means if keep_dims else means.squeeze((2, 3))}
