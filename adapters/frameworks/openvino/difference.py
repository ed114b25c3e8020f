from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs
from qconform.adapters.frameworks.openvino.elementwise import binary


def qsub(call: Call, **arguments: Any) -> Outputs:
    return binary(call, "Sub", **arguments)
