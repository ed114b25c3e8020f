"""Evidence of where each stage of a case ran, and facts about the GPU."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Mapping, Sequence

from qconform.adapters.api import Call, Unavailable

NO_DEVICE = "it checks a configuration, and computes nothing on the GPU"
#: The stage that `call.ran_on` reports unless it is given another.
_CURRENT = "op"
_UNKNOWN = "a device that was not reported"


class WrongKernel(RuntimeError):
    """Another kernel than the one under test would run. Where the params foretell that, declare `Unsupported`."""


def close_stage(call: Call, stage: str) -> None:
    """Give this name to what has been reported since the last stage was closed."""
    call.ran_on(call.devices.pop(_CURRENT, _UNKNOWN), stage)


def adopt_stages(call: Call, reported: Mapping[str, str], stage: str) -> None:
    """Take over what another process has reported. Its work is called `stage`, unless it has named its own."""
    for name, device in (reported or {_CURRENT: _UNKNOWN}).items():
        call.ran_on(device, stage if name == _CURRENT else name)


def require_kernels(framework: str, gpu: str, capability: int, built_for: Sequence[int]) -> None:
    """A kernel that was compiled for sm_80 runs on the rest of that generation, such as sm_86, and on no other."""
    if not any(built // 10 == capability // 10 and built <= capability for built in built_for):
        names = ", ".join(f"sm_{built}" for built in built_for)
        raise Unavailable(
            f"{framework} has kernels for {names}, and none for the {gpu} (sm_{capability}); "
            "name a build for that GPU with --python"
        )


def gpu_name() -> str:
    """The first visible GPU, as the driver names it. For a framework that cannot say, and has started CUDA."""
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    failed = driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0)
    if failed := failed or driver.cuDeviceGetName(name, len(name), device):
        raise Unavailable(f"the CUDA driver does not name its first GPU: error {failed}")
    return name.value.decode()
