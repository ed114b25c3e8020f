"""LiteRT, without TensorFlow: `model` builds small models from the schema, and `interpreter` runs them."""

from __future__ import annotations

from typing import Any

import ai_edge_litert

from qconform.adapters.api import Unavailable

THREADS = 1


def start(device: str) -> dict[str, Any]:
    if device != "cpu":
        raise Unavailable("LiteRT has no CUDA backend")
    return {"version": ai_edge_litert.__version__, "threads": THREADS}
