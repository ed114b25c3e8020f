"""TFLite Micro, which runs LiteRT's models. So LiteRT's adapter writes them, and `interpreter` runs them."""

from __future__ import annotations

from typing import Any

import tflite_micro

from qconform.adapters.api import Unavailable, needs


def start(device: str) -> dict[str, Any]:
    if device != "cpu":
        raise Unavailable("TFLite Micro has no CUDA backend")
    needs("ai_edge_litert")
    return {"version": tflite_micro.__version__, "threads": 1}
