"""A kernel with ties away from zero past 100 steps and one wrong element. FAKE_BUILD makes a later build of it."""

import os
import uuid

import numpy as np

from qconform.adapters.api import Unavailable, supported_if

BUILD = os.environ.get("FAKE_BUILD", "")
_calls = []


def start(device):
    return {"version": os.environ.get("FAKE_VERSION", "1.0")}


def _codes(call, x, scale, zero_point, qmin, qmax):
    _calls.append(1)
    if BUILD == "loses-device" and len(_calls) > 3:
        raise Unavailable("the device is gone")
    if scale == 7 or (scale == 5 and BUILD == "raises"):
        words = "no memory" if BUILD == "other-error" else f"no kernel at {id(object()):#x} in /tmp/{uuid.uuid4()}"
        raise RuntimeError(words)
    call.using("kernel")
    steps = x / np.float32(scale)
    away = BUILD == "spreads" or (x.size == 2 and BUILD != "mended")
    codes = np.copysign(np.floor(np.abs(steps) + 0.5), steps) if away else np.rint(steps)
    codes = np.clip(codes + zero_point, qmin, qmax)
    if scale == 2 and BUILD != "mended":
        codes[: 1000 if BUILD == "more-elements" else 1] += 9 if BUILD == "larger-error" else 3
    if scale == 3:
        codes[:2] += [20, 20 if BUILD == "second-error-grows" else 3]
    return codes


def quantize(call, x, scale, zero_point, qmin, qmax, dtype, **others):
    supported_if(x.ndim == 1 and x.size in (2, 3, 1500), "it has only the test's sizes")
    supported_if(dtype == "int8" or BUILD != "declines", "it has no uint8")
    return {"y": _codes(call, x, scale, zero_point, qmin, qmax).astype(np.int32)}


if BUILD != "drops-op":

    def fake_quantize(call, x, scale, zero_point, qmin, qmax, **others):
        outputs = {"y": np.float32((_codes(call, x, scale, zero_point, qmin, qmax) - zero_point) * scale)}
        if BUILD == "omits":
            call.omit("dx", "it has no backward pass")
            return outputs
        return outputs | {"dx": np.ones_like(x)}
