from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs, supported_if
from qconform.adapters.frameworks.litert import resize
from qconform.adapters.frameworks.tflite_micro.interpreter import on_micro


@on_micro
def qresize(call: Call, **arguments: Any) -> Outputs:
    supported_if((arguments["mode"], arguments["dtype"]) != ("bilinear", "int16"), "RESIZE_BILINEAR takes no int16")
    return resize.qresize(call, **arguments)
