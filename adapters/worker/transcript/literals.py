"""NumPy values as source code that gives them back bit for bit."""

from __future__ import annotations

from typing import Any

import numpy as np


def literal(value: Any) -> str:
    """Also takes the plain values of Python."""
    if not isinstance(value, np.ndarray | np.generic):
        return _nested(np.asarray(value)) if isinstance(value, float) else repr(value)
    kind, values = type_name(value.dtype), np.asarray(value)
    if isinstance(value, np.generic):
        return f"{kind}({_nested(values)})" if kind.startswith("np.") else f"{literal(values)}[()]"
    if values.size == 0 or (values.size > 4 and not any(values.tobytes())):
        return f"np.zeros({values.shape}, {kind})"
    if values.size > 4 and values.tobytes() == values.flat[0].tobytes() * values.size:
        return f"np.full({values.shape}, {_nested(np.asarray(values.flat[0]))}, {kind})"
    if values.ndim > 2 and values.size > 1:
        return f"np.array({_nested(values.ravel())}, {kind}).reshape{values.shape}"
    return f"np.array({_nested(values)}, {kind})"


def type_name(dtype: np.dtype[Any]) -> str:
    if dtype.type.__module__ != "numpy":
        return repr(dtype.name)
    return "np.bool_" if dtype.kind == "b" else f"np.{dtype.name}"


def _nested(values: Any) -> str:
    if values.ndim:
        return f"[{', '.join(_nested(np.asarray(row)) for row in values)}]"
    text = str(values[()]) if values.dtype.kind in "bf" and values.itemsize != 2 else str(values.item())
    return text.replace("inf", "np.inf").replace("nan", "np.nan")
