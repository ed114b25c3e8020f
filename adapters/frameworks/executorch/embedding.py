from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.arguments.formats import pack_nibbles
from qconform.adapters.frameworks.executorch.program import Program


def qembedding(call: Call, ids: Array, w: Array, w_scale: Any, w_zero_point: Any, w_dtype: str) -> Outputs:
    program, (rows, width) = Program(), w.shape
    zero_points, limits = per_channel(w_zero_point, rows, "float32"), (0, 255) if w_dtype == "uint8" else (-128, 127)
    name = "quantized_decomposed::embedding_byte.out"
    if w_dtype.endswith("4"):
        supported_if(width % 2 == 0, "a row of 4-bit codes fills whole bytes")
        # A nibble holds a signed code plus 8, and the first of a pair lies in the high half.
        nibbles, zero_points = (w + 8, zero_points) if w_dtype == "int4" else (w, zero_points - 8)
        w = pack_nibbles(nibbles.reshape(-1, 2)[:, ::-1]).reshape(rows, -1)
        name, limits = "quantized_decomposed::embedding_4bit.out", (-8, 7)
    table = map(program.fed, (w, per_channel(w_scale, rows, "float32"), zero_points))
    call.using(name)
    y = program.kernel(
        name, *table, *limits, program.fed(ids.ravel(), "int64"), shape=(ids.size, width), dtype="float32"
    )
    return {"y": program.run(call, y).reshape(*ids.shape, width)}
