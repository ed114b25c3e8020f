"""Multiplies by the reciprocal and rounds ties away from zero. FAKE_FAULT adds a fault on top."""

import os

import numpy as np

from qconform.adapters.api import broadcastable, supported_if


def start(device):
    return {"version": os.environ.get("FAKE_VERSION", "1.0")}


def quantize(call, x, scale, zero_point, qmin, qmax, axis, dtype, float_dtype, block_size, **others):
    supported_if(dtype.endswith("int8") and float_dtype == "float32" and not block_size, "plain int8 only")
    call.using("away")
    fault = os.environ.get("FAKE_FAULT")
    with np.errstate(all="ignore"):
        steps = (x * (np.float32(1) / broadcastable(scale, x.ndim, axis))).astype(np.float64)
        codes = np.copysign(np.floor(np.abs(steps) + 0.5), steps)
    if fault != "no-zero-point":
        codes = codes + broadcastable(zero_point, x.ndim, axis)
    short = fault == "short-range" or (fault == "short-tail" and x.size < 8)  # the second spares the probes
    return {"y": np.nan_to_num(np.clip(codes, qmin, qmax - 3 * short)).astype(np.int32)}
