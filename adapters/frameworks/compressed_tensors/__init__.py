"""compressed-tensors: the checkpoint format of llm-compressor and vLLM."""

from __future__ import annotations

import importlib.metadata
from typing import Any

from qconform.adapters.frameworks.torch import start as start_torch


def start(device: str) -> dict[str, Any]:
    facts = start_torch(device)
    return facts | {"version": importlib.metadata.version("compressed-tensors"), "torch": facts["version"]}
