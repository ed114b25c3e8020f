"""What the adapters of gguf and ggml share. Both have bytes alone, so codes and scales are read out of those."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from qconform.adapters.api import Array, Outputs
from qconform.adapters.arguments.blocks import e8m0_values

#: ggml's name of each format.
TYPE_NAMES = {
    **{name: name.upper() for name in ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k")},
    "gguf_mxfp4": "MXFP4",
    "gguf_nvfp4": "NVFP4",
}
_ONE_IN_E8M0, _ONE_IN_E4M3 = 127, 0x38


def parts_of(packed: Array, shape: list[int], format: str, read: Callable[[Array], Array]) -> Outputs:
    """`read` is the library's dequantizer. With the scale of every block set to 1, it gives the codes."""
    rows, columns = shape
    records = packed.reshape(rows, columns // (64 if format == "gguf_nvfp4" else 32), -1).copy()
    if format == "gguf_mxfp4":
        parts, code_type = {"scale": e8m0_values(records[..., 0])}, "float32"
        records[..., 0] = _ONE_IN_E8M0
    elif format == "gguf_nvfp4":
        ones = records.copy()
        ones[..., 4:] = 0x22  # every code is 1, so that the values are the scales
        parts, code_type = {"scale": read(ones.reshape(rows, -1))[:, ::16]}, "float32"
        records[..., :4] = _ONE_IN_E4M3
    else:
        names, code_type = (["scale", "offset"], "uint8") if format.endswith("_1") else (["scale"], "int8")
        halves = records.view(np.float16)
        parts = {name: halves[..., place].astype(np.float32) for place, name in enumerate(names)}
        halves[..., : len(names)] = [1, 0][: len(names)]
    return {"codes": read(records.reshape(rows, -1)).astype(code_type), **parts, "packed": packed}
