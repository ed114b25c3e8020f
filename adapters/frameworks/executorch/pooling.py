from __future__ import annotations

from typing import Any

import numpy as np
from executorch.backends.xnnpack.utils.xnnpack_constants import XNN_FLAG_KEEP_DIMS

from qconform.adapters.api import Array, Call, Outputs, implemented_if, supported_if
from qconform.adapters.arguments.unweighted import input_of, output_of, restored, stored
from qconform.adapters.frameworks.executorch.elementwise import delegated
from qconform.adapters.frameworks.executorch.xnnpack import window


def qavg_pool2d(call: Call, x: Array, **params: Any) -> Outputs:
    whole_image = params["kernel"] == list(x.shape[2:]) and not any(params["padding"])
    supported_if(whole_image, "on codes, XNNPACK averages whole images only")
    return {"y": image_means(call, x, params)}


def image_means(call: Call, x: Array, params: dict[str, Any]) -> Array:
    return _pool(call, "GlobalAvgPooling2d", x, params, [1, 1], flags=XNN_FLAG_KEEP_DIMS)


def qmax_pool2d(call: Call, x: Array, dilation: list[int], **params: Any) -> Outputs:
    kernel, stride, sides = params["kernel"], params["stride"], params["padding"]
    implemented_if(not params["ceil_mode"], "pad for a ceil mode, as the exporter does")
    supported_if(np.all(np.less_equal(stride, kernel)), "XNNPACK takes no stride that is larger than the window")
    sizes = (np.array(x.shape[2:]) + sides[:2] + sides[2:] - (np.array(kernel) - 1) * dilation - 1) // stride + 1
    pairs = {"pooling": kernel, "stride": stride, "dilation": dilation}
    return {"y": _pool(call, "MaxPooling2d", x, params, sizes.tolist(), **window(sides, **pairs))}


def _pool(call: Call, kind: str, x: Array, params: dict[str, Any], sizes: list[int], **fields: int) -> Array:
    image, shape = input_of(stored(x, "channels_last"), params), [len(x), *sizes, x.shape[1]]
    return restored(delegated(call, kind, {"input_id": image}, output_of(params), shape, **fields), "channels_last")


def qmean(call: Call, x: Array, axes: list[int], keep_dims: bool, **params: Any) -> Outputs:
    supported_if(x.ndim == 4 and axes == [2, 3], "the backend is given the means of whole images only")
    supported_if(x.dtype == "int8", "the backend takes int8 only, and its rounding depends on the stored codes")
    means = image_means(call, x, params)
    return {"y": means if keep_dims else means.squeeze((2, 3))}
