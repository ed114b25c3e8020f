from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs, supported_if
from qconform.adapters.frameworks.litert import embedding
from qconform.adapters.frameworks.tflite_micro.interpreter import on_micro


@on_micro
def qembedding(call: Call, **arguments: Any) -> Outputs:
    supported_if(arguments["w_dtype"] == "int8", "EMBEDDING_LOOKUP takes int8 tables only")
    return embedding.qembedding(call, **arguments)
