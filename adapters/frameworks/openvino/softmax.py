from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs
from qconform.adapters.frameworks import onnx_functions
from qconform.adapters.frameworks.openvino.compiled import run_graph


def qsoftmax(call: Call, **arguments: Any) -> Outputs:
    return {"y": run_graph(call, *onnx_functions.softmax(**arguments))}
