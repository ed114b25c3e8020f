"""PyTorch: its eager, fused and PT2E routes."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from qconform.adapters.api import Array, Call, Unavailable, needs

ENGINES = ("x86", "fbgemm", "onednn", "qnnpack")
QUANTIZED_TYPES = {"int8": torch.qint8, "uint8": torch.quint8}


def start(device: str) -> dict[str, Any]:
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
    return facts


def select(call: Call) -> None:
    """Switch to the call's engine, or load the ops of its route."""
    if call.variant in ENGINES:
        if call.variant not in torch.backends.quantized.supported_engines:
            raise Unavailable(f"this build of torch has no {call.variant} engine")
        torch.backends.quantized.engine = call.variant
    elif call.variant == "pt2e":
        needs("torchao")
        importlib.import_module("torch.ao.quantization.fx._decomposed")  # registers quantized_decomposed


def put(call: Call, array: Array) -> torch.Tensor:
    return torch.from_numpy(array).to(call.device)


def get(call: Call, tensor: torch.Tensor) -> Array:
    """Copy a result out, after checking that it was computed on the device that was asked for."""
    if tensor.device.type != call.device:
        raise RuntimeError(f"the result is on {tensor.device}, not on {call.device}")
    array: Array = tensor.detach().to("cpu", copy=True).contiguous().numpy()
    return array
