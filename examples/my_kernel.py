"""An adapter in one file. Run it with: qconform run --target examples/my_kernel.py --op quantize"""

import numpy as np

from qconform.adapters.api import supported_if


def kernel(x, scale, zero_point, qmin, qmax):
    """Stands for your own library. It has two habits, which qconform will name."""
    with np.errstate(all="ignore"):
        steps = (x * (np.float32(1) / np.float32(scale))).astype(np.float64)
        rounded = np.copysign(np.floor(np.abs(steps) + 0.5), steps)
    return np.nan_to_num(np.clip(rounded + zero_point, qmin, qmax)).astype(np.int32)


def start(device):
    """Optional. Returns facts for the report; known deviations are matched against the version."""
    supported_if(device == "cpu", "it has CPU kernels only")
    return {"version": "1.0"}


def quantize(call, x, scale, zero_point, dtype, qmin, qmax, axis, float_dtype, block_size, **others):
    """One function an op. Inputs arrive as NumPy arrays, and every param with its default filled in."""
    supported_if(axis is None and block_size is None, "it has one scale for the whole tensor")
    supported_if(dtype in ("int8", "uint8") and float_dtype == "float32", "it maps float32 to 8-bit codes")
    call.using("my_library.kernel")
    return {"y": kernel(x, scale, zero_point, qmin, qmax)}
