"""LiteRT, without TensorFlow: `model` builds small models from the schema, and `interpreter` runs them."""

from __future__ import annotations

from typing import Any

import ai_edge_litert

from qconform.adapters.api import Unavailable
from qconform.adapters.drivers.releases import is_before, since

THREADS = 1
PACKAGE = "ai-edge-litert"


def start(device: str) -> dict[str, Any]:
    if device != "cpu":
        raise Unavailable("LiteRT has no CUDA backend")
    if is_before(PACKAGE, "1.2"):  # not even `inspect` works, which builds no model of its own
        require_schema()
    return {"version": ai_edge_litert.__version__, "threads": THREADS}


def require_schema() -> None:
    """The classes of earlier schemas take no arguments."""
    since(PACKAGE, "2.1", "building a model")
