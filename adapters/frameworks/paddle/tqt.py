from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs, Unsupported


def tqt(call: Call, **arguments: Any) -> Outputs:
    raise Unsupported("Paddle has no quantizer that learns the exponent of its step")


tqt_training = tqt
