from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs, supported_if
from qconform.adapters.frameworks.megengine.elementwise import binary


def qsub(call: Call, **arguments: Any) -> Outputs:
    supported_if(not arguments["relu"], "subtraction has no fused ReLU")
    return binary(call, "sub", **arguments)
