"""ONNX Runtime: each case is a small model, in operator or QDQ form, which `session` runs."""

from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Call, Unavailable, needs
from qconform.adapters.drivers.devices import gpu_name
from qconform.adapters.drivers.releases import since

since("onnxruntime", "1.18")  # before the import, which fails for earlier ones beside NumPy 2

import onnxruntime  # noqa: E402

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
THREADS = 1


def start(device: str) -> dict[str, Any]:
    needs("onnx")
    facts = {"version": onnxruntime.__version__, "threads": THREADS, "provider": PROVIDERS[device]}
    if device == "cuda":
        _start_cuda()
        facts["gpu"] = gpu_name()
    return facts


def device_of(session: onnxruntime.InferenceSession) -> str:
    """That of its first provider. It runs every node, if it is the CPU's or the fallback to that one is off."""
    provider = session.get_providers()[0]
    return next((device for device, name in PROVIDERS.items() if name == provider), provider)


def _start_cuda() -> None:
    """A build lists its CUDA provider with or without a GPU, so only running a model tells."""
    from qconform.adapters.frameworks.onnxruntime.session import run
    from qconform.adapters.graphs.builder import Graph

    if PROVIDERS["cuda"] not in onnxruntime.get_available_providers():
        raise Unavailable(f"this build of onnxruntime {onnxruntime.__version__} has no CUDA provider")
    if hasattr(onnxruntime, "preload_dlls"):  # finds the CUDA libraries that came as wheels
        onnxruntime.preload_dlls()
    graph, call = Graph(), Call("unoptimized", "cuda")
    y = graph.node("Neg", graph.fed(np.ones(1, np.float32)))
    try:
        run(call, graph, y)
    except Exception as error:
        raise Unavailable(f"onnxruntime {onnxruntime.__version__} finds no usable CUDA device: {error}") from error
    if set(call.devices.values()) != {"cuda"}:
        raise Unavailable(f"onnxruntime {onnxruntime.__version__} finds no usable CUDA device, and falls back")
