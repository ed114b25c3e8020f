"""MLX: affine groups, MXFP4, MXFP8 and NVFP4."""

from __future__ import annotations

from typing import Any

import mlx.core as mx
import numpy as np

from qconform.adapters.api import Array, Call, Unavailable
from qconform.adapters.drivers.devices import gpu_name


def start(device: str) -> dict[str, Any]:
    facts = {"version": mx.__version__, "threads": 1}
    if device == "cuda":
        if not mx.cuda.is_available():
            raise Unavailable(f"mlx {mx.__version__} finds no CUDA device")
        facts["gpu"] = gpu_name()
    mx.set_default_device(mx.gpu if device == "cuda" else mx.cpu)
    return facts


def put(values: Array, float_dtype: str) -> mx.array:
    return mx.array(values).astype(getattr(mx, float_dtype))


def get(call: Call, array: mx.array) -> Array:
    """Compute a result, with floats as float32. An array has no device, and every op runs on the default one."""
    call.ran_on("cpu" if mx.default_device() == mx.cpu else "cuda")
    return np.array(array.astype(mx.float32) if mx.issubdtype(array.dtype, mx.floating) else array)
