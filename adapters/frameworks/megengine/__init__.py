"""MegEngine."""

from __future__ import annotations

import functools
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import megengine
from megengine.core.tensor.dtype import QuantDtypeMeta, _builtin_quant_dtypes

from qconform.adapters.api import Array, Call, Unavailable
from qconform.adapters.drivers.devices import require_kernels

_DEVICES = {"cpu": "cpu0", "cuda": "gpu0"}


def start(device: str) -> dict[str, Any]:
    megengine.config.async_level = 0  # or an error surfaces in a later case, and can crash the process
    facts = {"version": megengine.__version__, "threads": 1}
    if device == "cuda":
        if not megengine.is_cuda_available():
            raise Unavailable(f"megengine {megengine.__version__} finds no CUDA device")
        facts["gpu"] = megengine.device.get_cuda_device_property(0).name
        # Its PTX does not help a later GPU: cuDNN and cuBLAS, of the same age, are linked into it.
        built_for = [int(sm) for sm in re.findall(r"code=sm_(\d+)", megengine._get_supported_sm_versions())]
        capability = megengine.device.get_cuda_compute_capability(0)
        require_kernels(f"megengine {megengine.__version__}", facts["gpu"], capability, built_for)
    megengine.set_default_device(_DEVICES[device])
    return facts


@contextmanager
def asynchronously() -> Iterator[None]:
    """MegEngine's own default, for long runs: waiting for each op makes them many times slower on a busy machine."""
    megengine.config.async_level = 2
    try:
        yield
    finally:
        megengine.config.async_level = 0


@contextmanager
def on_any_device(call: Call) -> Iterator[None]:
    """A dump takes its inputs on the device `xpux`, the best there is, and fails if its weights lie on a named one."""
    if call.device == "cpu" and megengine.is_cuda_available():
        raise Unavailable("a dump runs on the GPU where there is one; hide it with CUDA_VISIBLE_DEVICES")
    megengine.set_default_device("xpux")
    try:
        yield
    finally:
        megengine.set_default_device(_DEVICES[call.device])


@functools.cache
def code_type(dtype: str, qmin: int, qmax: int) -> QuantDtypeMeta:
    """MegEngine's own type for this range, or one declared in the way that it declares `qint8_narrow`."""
    for known in _builtin_quant_dtypes.values():
        if (known.np_dtype_str, known.qmin, known.qmax) == (dtype, qmin, qmax):
            return known
    storage = _builtin_quant_dtypes[f"q{dtype}"]
    return QuantDtypeMeta(f"q{dtype}_{qmin}_{qmax}", storage.cname, dtype, qmin, qmax, dtype == "int8")


def put(call: Call, array: Array) -> megengine.Tensor:
    return megengine.Tensor(array, no_cache=True)


def get(call: Call, tensor: megengine.Tensor) -> Array:
    """Copy a result out, and report the device that it lies on."""
    call.ran_on(device_of(tensor.device))
    array: Array = tensor.numpy().copy()
    return array


def device_of(node: Any) -> str:
    """A computing node may be named `xpux`, for the best there is. Its physical name tells which that is."""
    return "cuda" if node.physical_name.startswith("gpu") else "cpu"


def reloaded(module: Any, new: Any) -> Any:
    """`new`, after it has loaded a checkpoint of `module`."""
    file = io.BytesIO()
    megengine.save(module.state_dict(), file)
    file.seek(0)
    new.load_state_dict(megengine.load(file))
    return new
