"""bitsandbytes: NF4, its own FP4, and int8 by rows."""

from __future__ import annotations

from typing import Any

import bitsandbytes

from qconform.adapters.frameworks.torch import start as start_torch


def start(device: str) -> dict[str, Any]:
    facts = start_torch(device)
    return facts | {"version": bitsandbytes.__version__, "torch": facts["version"]}
