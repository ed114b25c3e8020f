from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.unweighted import operands
from qconform.adapters.frameworks.onnxruntime.elementwise import in_float


def qsub(call: Call, a: Array, b: Array, **params: Any) -> Outputs:
    first, second, y = operands(a, b, params, ["int16"])
    return {"y": in_float(call, "Sub", [first, second], y)}
