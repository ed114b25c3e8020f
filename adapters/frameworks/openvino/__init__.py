"""OpenVINO's CPU plugin. `compiled` runs a model, and tells which kernels ran, and in which types."""

from __future__ import annotations

import sys
from typing import Any

from qconform.adapters.api import needs

# Importing openvino sends a usage event to Intel. Without this package it uses a stub of its own, which sends nothing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

THREADS = 1


def start(device: str) -> dict[str, Any]:
    needs("onnx")
    return {"version": openvino.__version__.partition("-")[0], "threads": THREADS}
