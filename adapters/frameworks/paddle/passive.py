from __future__ import annotations

from typing import Any

from qconform.adapters.api import Call, Outputs, Unsupported


def observe_passive(call: Call, **case: Any) -> Outputs:
    raise Unsupported("none of its observers takes given parameters")
