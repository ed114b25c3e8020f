from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.frameworks.litert.interpreter import run
from qconform.adapters.frameworks.litert.model import Operator, constant, fed, nibbles, result


def qembedding(call: Call, ids: Array, w: Array, w_scale: Any, w_zero_point: Any, w_dtype: str) -> Outputs:
    symmetric = w_dtype in ("int8", "int4") and not np.any(w_zero_point)
    supported_if(symmetric, "EMBEDDING_LOOKUP dequantizes signed tables without zero points only")
    table = (nibbles if w_dtype == "int4" else constant)(w, w_scale, axis=0 if np.ndim(w_scale) else None)
    call.using(f"EMBEDDING_LOOKUP, {w_dtype}")
    lookup = Operator("EMBEDDING_LOOKUP", [fed(ids.ravel()), table], [result([ids.size, w.shape[1]], "float32")])
    return {"y": run(call, lookup).reshape(*ids.shape, w.shape[1])}
