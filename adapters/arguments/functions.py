"""What the adapters of softmax, the activation functions and layer normalization share."""

from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, supported_if
from qconform.adapters.arguments.unweighted import Codes, Output, input_of, output_of


def unary(x: Array, params: dict[str, Any], *, wider: str = "") -> tuple[Codes, Output]:
    """The input and the output of a kernel that has no clamps, and yields its input's type or else `wider`."""
    y = output_of(params, ["int16"])
    supported_if(y.unclamped, "this kernel always uses the type's whole range")
    supported_if(y.dtype in (x.dtype.name, wider), "this kernel yields the type of its input")
    return input_of(x, params), y


def spans(y: Output, low: float, high: float) -> bool:
    """Whether the lowest code stands for `low`, and the one past the highest would stand for `high`."""
    limits = np.iinfo(y.dtype)
    return (y.scale * (limits.min - y.zero_point), y.scale * (limits.max + 1 - y.zero_point)) == (low, high)


def fixed_grid(name: str, y: Output, low: float, high: float) -> None:
    """Declare that a kernel has one grid for its output."""
    supported_if(spans(y, low, high), f"the {y.dtype} output of {name} always spans {low:g} to {high:g}")
