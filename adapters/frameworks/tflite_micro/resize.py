from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs, supported_if
from qconform.adapters.frameworks.litert import resize
from qconform.adapters.frameworks.tflite_micro.interpreter import on_micro


@on_micro
def qresize(call: Call, **arguments: Any) -> Outputs:
    supported_if(arguments["mode"] == "nearest" or arguments["dtype"] == "int8", "RESIZE_BILINEAR takes int8 only")
    return resize.qresize(call, **arguments)
