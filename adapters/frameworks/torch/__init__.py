"""PyTorch: its eager, fused and PT2E routes."""

from __future__ import annotations

import importlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from qconform.adapters.api import Array, Call, Unavailable, needs
from qconform.adapters.drivers.devices import require_kernels
from qconform.adapters.drivers.releases import is_before, since

ENGINES = ("x86", "fbgemm", "onednn", "qnnpack")
QUANTIZED_TYPES = {"int8": torch.qint8, "uint8": torch.quint8}


def start(device: str) -> dict[str, Any]:
    since("torch", "2.4")
    facts = {
        "version": str(torch.__version__),
        "threads": torch.get_num_threads(),
        "kernels": torch.backends.cpu.get_cpu_capability(),
    }
    if device == "cuda":
        if not torch.cuda.is_available():
            raise Unavailable(f"torch {torch.__version__} finds no CUDA device")
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        facts["gpu"] = torch.cuda.get_device_name()
        _require_kernels(facts["gpu"])
    return facts


def _require_kernels(gpu: str) -> None:
    """A build that also holds PTX, which it lists as `compute_`, is compiled by the driver for any later GPU."""
    major, minor = torch.cuda.get_device_capability()
    listed = [name.rstrip("af").partition("_") for name in torch.cuda.get_arch_list()]
    compiled, portable = ([int(sm) for kind, _, sm in listed if kind == wanted] for wanted in ("sm", "compute"))
    if compiled and not any(sm <= 10 * major + minor for sm in portable):
        require_kernels(f"torch {torch.__version__}", gpu, 10 * major + minor, compiled)


def needs_torchao() -> None:
    needs("torchao")
    since("torchao", "0.15")
    if not is_before("torchao", "0.18"):
        since("torch", "2.10", "torchao 0.18")


def select(call: Call, *, ops_only: bool = False) -> None:
    """Switch to the call's engine, or load its route. PT2E's ops are torch's own, and all else of it is torchao's."""
    if call.variant in ENGINES:
        if call.variant not in torch.backends.quantized.supported_engines:
            raise Unavailable(f"this build of torch has no {call.variant} engine")
        torch.backends.quantized.engine = call.variant
    elif call.variant == "pt2e":
        if not ops_only:
            needs_torchao()
        importlib.import_module("torch.ao.quantization.fx._decomposed")  # registers quantized_decomposed


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def put(call: Call, array: Array) -> torch.Tensor:
    return torch.from_numpy(array).to(call.device)


def get(call: Call, tensor: torch.Tensor) -> Array:
    """Copy a result out, and report the device that it lies on."""
    call.ran_on(tensor.device.type)
    array: Array = tensor.detach().to("cpu", copy=True).contiguous().numpy()
    return array


def reloaded(module: Any, new: Any) -> Any:
    """`new`, after it has loaded a checkpoint of `module`."""
    file = io.BytesIO()
    torch.save(module.state_dict(), file)
    file.seek(0)
    new.load_state_dict(torch.load(file, weights_only=True))
    return new
