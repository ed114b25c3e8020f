from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.frameworks.litert.elementwise import binary


def qsub(call: Call, **arguments: Any) -> Outputs:
    return binary(call, "SUB", **arguments)


def qsquared_difference(call: Call, a: Array, b: Array, **params: Any) -> Outputs:
    supported_if(params["dtype"] == "int8", "SQUARED_DIFFERENCE takes int8 only")
    return binary(call, "SQUARED_DIFFERENCE", a, b, **params)
