"""The gguf package: llama.cpp's block formats in NumPy, as its converter writes them."""

from __future__ import annotations

import importlib.metadata
from typing import Any

from qconform.adapters.api import Unavailable


def start(device: str) -> dict[str, Any]:
    if device != "cpu":
        raise Unavailable("gguf computes in NumPy, on the CPU only")
    return {"version": importlib.metadata.version("gguf"), "threads": 1}
