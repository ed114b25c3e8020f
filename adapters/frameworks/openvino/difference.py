from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.unweighted import operands
from qconform.adapters.frameworks.openvino.elementwise import between_quantizers


def qsub(call: Call, a: Array, b: Array, **params: Any) -> Outputs:
    first, second, y = operands(a, b, params)
    return {"y": between_quantizers(call, "Sub", [first, second], y, params["threads"])}
