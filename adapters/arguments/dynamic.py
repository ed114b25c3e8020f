"""The arguments of the layers that quantize their float input `x` on the fly."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from qconform.adapters.api import Array


@dataclass(frozen=True)
class DynamicLinear:
    w: Array
    w_scale: Any
    w_zero_point: Any
    reduce_range: bool | None
    relu: bool
    bias: Array | None


@dataclass(frozen=True)
class DynamicLstm:
    w: Array
    r: Array
    w_scale: Any
    r_scale: Any
    reduce_range: bool | None
    bias: Array | None
    h0: Array | None
    c0: Array | None
