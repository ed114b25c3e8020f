"""PaddlePaddle. What it calls a scale is the clipping threshold: the scale times the largest code."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
import paddle

from qconform.adapters.api import Array, Call, Unavailable, supported_if

CPU_ONLY = "oneDNN runs on the CPU"


def start(device: str) -> dict[str, Any]:
    facts = {"version": paddle.__version__}
    if device == "cuda":
        if not paddle.is_compiled_with_cuda() or paddle.device.cuda.device_count() == 0:
            raise Unavailable(f"paddle {paddle.__version__} finds no CUDA device")
        # By default, an op that has no GPU kernel runs on the CPU and copies its result back.
        paddle.set_flags({"FLAGS_enable_api_kernel_fallback": False})
        facts["gpu"] = paddle.device.cuda.get_device_name()
    paddle.set_device("gpu:0" if device == "cuda" else "cpu")
    return facts


def bit_length(qmin: int, qmax: int, *, narrow: bool) -> int:
    """The width of a signed range, which Paddle takes in place of its ends."""
    bits = qmax.bit_length() + 1
    fits = qmax == 2 ** (bits - 1) - 1 and qmin == (-qmax if narrow else -qmax - 1)
    supported_if(fits, f"this API has signed ranges like {-127 if narrow else -128}..127 only")
    return bits


def threshold(scale: Array, qmax: int) -> Array:
    return np.asarray(scale * np.float32(qmax), np.float32)


def put(call: Call, array: Array) -> paddle.Tensor:
    return paddle.to_tensor(array)


def get(call: Call, tensor: paddle.Tensor) -> Array:
    """Copy a result out, and report the device that it lies on."""
    call.ran_on(device_of(tensor))
    return np.array(tensor.numpy())


def device_of(tensor: paddle.Tensor) -> str:
    return "cuda" if tensor.place.is_gpu_place() else "cpu"


def reloaded(module: Any, new: Any) -> Any:
    """`new`, after it has loaded a checkpoint of `module`."""
    file = io.BytesIO()
    paddle.save(module.state_dict(), file)
    file.seek(0)
    new.set_state_dict(paddle.load(file))
    return new


def require_onednn(call: Call) -> None:
    supported_if(call.device == "cpu", CPU_ONLY)
    if not paddle.base.core.is_compiled_with_onednn():
        raise Unavailable("this build of Paddle has no oneDNN")
