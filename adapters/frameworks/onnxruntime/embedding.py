from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, per_channel
from qconform.adapters.frameworks.onnxruntime.session import run
from qconform.adapters.graphs.builder import MICROSOFT, Graph

_SMALLEST_BLOCK = 16


def qembedding(call: Call, ids: Array, w: Array, w_scale: Any, w_zero_point: Any, w_dtype: str) -> Outputs:
    graph = Graph()
    scales, zero_points = per_channel(w_scale, len(w), "float32"), per_channel(w_zero_point, len(w), "int16")
    if w_dtype == "int8":  # its 8-bit tables are unsigned
        w, zero_points, w_dtype = w.astype(np.int16) + 128, zero_points + 128, "uint8"
    table, grid = graph.constant(w, w_dtype), graph.grid(scales[:, None], zero_points[:, None], w_dtype)
    whole_row = max(_SMALLEST_BLOCK, 1 << (w.shape[1] - 1).bit_length())  # a block's size is a power of two
    call.using(f"GatherBlockQuantized, {w_dtype}")
    rows = graph.node(
        "GatherBlockQuantized",
        table,
        graph.fed(ids),
        *grid,
        domain=MICROSOFT,
        block_size=whole_row,
        bits=int(w_dtype[-1]),
    )
    return {"y": run(call, graph, rows)}
