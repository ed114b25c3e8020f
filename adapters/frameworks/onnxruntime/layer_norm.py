from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs
from qconform.adapters.frameworks import onnx_functions
from qconform.adapters.frameworks.onnxruntime.activation import in_float


def qlayer_norm(call: Call, **arguments: Any) -> Outputs:
    return in_float(call, onnx_functions.layer_norm(**arguments))
