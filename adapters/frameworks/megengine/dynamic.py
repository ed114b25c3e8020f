from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs, Unsupported


def dynamic_linear(call: Call, **arguments: Any) -> Outputs:
    raise Unsupported("MegEngine's int8 kernels take the input's scale from an observer, never from the input itself")


def dynamic_lstm(call: Call, **arguments: Any) -> Outputs:
    raise Unsupported("MegEngine's int8 kernels take the input's scale from an observer, never from the input itself")
