from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs, Unsupported


def observe_histogram(call: Call, **case: Any) -> Outputs:
    raise Unsupported("tfmot has no histogram quantizer; only the experimental SavedModel calibrator keeps one")
