from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs, supported_if
from qconform.adapters.frameworks.litert import activation
from qconform.adapters.frameworks.tflite_micro.interpreter import on_micro


@on_micro
def qactivation(call: Call, function: str, **params: Any) -> Outputs:
    supported_if(function not in ("gelu", "exp"), f"it has no quantized {function}")
    return activation.qactivation(call, function=function, **params)
