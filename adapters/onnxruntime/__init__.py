"""ONNX Runtime: `graph` builds small models, in operator or QDQ form, and `session` runs them."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnxruntime

from qconform.adapters.api import Call, Unavailable, needs

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
THREADS = 1


def start(device: str) -> dict[str, Any]:
    needs("onnx")
    if device == "cuda":
        _start_cuda()
    return {"version": onnxruntime.__version__, "threads": THREADS, "provider": PROVIDERS[device]}


def _start_cuda() -> None:
    """A build lists its CUDA provider with or without a GPU, so only running a model tells."""
    from qconform.adapters.onnxruntime.graph import Graph
    from qconform.adapters.onnxruntime.session import run

    if PROVIDERS["cuda"] not in onnxruntime.get_available_providers():
        raise Unavailable(f"this build of onnxruntime {onnxruntime.__version__} has no CUDA provider")
    if hasattr(onnxruntime, "preload_dlls"):  # finds the CUDA libraries that came as wheels
        onnxruntime.preload_dlls()
    graph = Graph()
    y = graph.node("Neg", graph.fed(np.ones(1, np.float32)))
    try:
        run(Call("unoptimized", "cuda"), graph, y)
    except Exception as error:
        raise Unavailable(f"onnxruntime {onnxruntime.__version__} finds no usable CUDA device: {error}") from error
