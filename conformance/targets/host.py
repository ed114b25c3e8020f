"""What this machine is, as far as it decides which kernels a framework picks."""

import ctypes
import functools
import platform
import re
import sys
from collections.abc import Mapping

from archspec.cpu.detect import brand_string, detected_info

from qconform.base.privacy import is_secret_name, without_secrets

_INSTRUCTION_SETS = re.compile(r"(sse4|ssse3|avx|amx|fma$|f16c|asimd|i8mm|bf16|sve|neon)")
_VARIABLES = re.compile(
    r"(ATEN_|FBGEMM_|ONEDNN_|DNNL_|MKL_|OMP_|OPENBLAS_|XLA_|FLAGS_|MGE_|MGB_|ORT_|CUBLAS_|CUDA_VISIBLE|NVIDIA_TF32)"
    r"|TF_(ENABLE|DISABLE|NUM|XLA|USE|CUDNN|DETERMINISTIC)_"
)


def platform_name() -> str:
    return f"{sys.platform}-{platform.machine().lower()}"


@functools.cache
def cpu() -> tuple[str, list[str]]:
    """The CPU's model and its vector instruction sets."""
    features = detected_info().features  # all that the CPU has, where `host()` gives those of the nearest known model
    return brand_string() or platform.machine(), sorted(filter(_INSTRUCTION_SETS.match, features))


def relevant_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that steer kernels. Results get attached to bug reports, so nothing like a secret."""
    names = sorted(name for name in environment if _VARIABLES.match(name) and not is_secret_name(name))
    return {name: without_secrets(environment[name]) for name in names}


@functools.cache
def gpu_count() -> int:
    """Ask the driver, so that no framework has to be installed to learn that there is no GPU."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value
