from __future__ import annotations

from typing import Any

import torch

from qconform.adapters.api import Array, Call, Outputs, per_channel, supported_if
from qconform.adapters.frameworks.torch import get, put
from qconform.adapters.frameworks.torch.kernels.elementwise import select_engine


def qembedding(call: Call, ids: Array, w: Array, w_scale: Any, w_zero_point: Any, w_dtype: str) -> Outputs:
    select_engine(call)
    narrow = w_dtype.endswith("4")
    supported_if(not (narrow and w.shape[1] % 2), "a row of 4-bit codes fills whole bytes")
    # Its tables are unsigned. No call takes 4-bit codes as they are, so the table is quantized from their own values.
    shift = 0 if w_dtype.startswith("u") else 8 if narrow else 128
    scales = put(call, per_channel(w_scale, len(w), "float32"))
    zero_points = put(call, per_channel(w_zero_point, len(w), "float32"))
    values = (put(call, w) - zero_points[:, None]) * scales[:, None]
    table = torch.quantize_per_channel(
        values, scales, zero_points + shift, 0, torch.quint4x2 if narrow else torch.quint8
    )
    name = "embedding_4bit" if narrow else "embedding_byte"
    call.using(f"torch.ops.quantized.{name}")
    packed = torch.ops.quantized.embedding_bag_prepack(table)
    rows = getattr(torch.ops.quantized, name)(packed, put(call, ids.ravel()), pruned_weights=False)
    return {"y": get(call, rows).reshape(*ids.shape, w.shape[1])}
