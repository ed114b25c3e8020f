"""ExecuTorch's runtime. `program` writes and runs small programs, and `xnnpack` the graphs that they delegate.

Exporting a torch module takes seconds, so a program is written as the exporter would leave it, in a few milliseconds.
"""

from __future__ import annotations

import importlib.metadata
from typing import Any

from qconform.adapters.api import needs

THREADS = 1


def start(device: str) -> dict[str, Any]:
    needs("torch")
    versions = {name: importlib.metadata.version(name) for name in ("executorch", "torch")}
    return {"version": versions["executorch"], "torch": versions["torch"], "threads": THREADS}
