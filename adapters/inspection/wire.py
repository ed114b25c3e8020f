"""The records on their way between a worker and the controller."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.inspection import records

_RECORDS = {name: record for name, record in vars(records).items() if isinstance(record, type) and is_dataclass(record)}


def pack(value: Any, arrays: Outputs) -> Any:
    """Turn records into JSON, and move their arrays to `arrays`."""
    if isinstance(value, np.ndarray):
        arrays[str(id(value))] = value
        return {"array": str(id(value))}
    if is_dataclass(value):
        members = {item.name: pack(getattr(value, item.name), arrays) for item in fields(value)}
        return {"record": type(value).__name__, "members": members}
    if isinstance(value, dict):
        return {"members": {key: pack(item, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return [pack(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def unpack(value: Any, arrays: Outputs) -> Any:
    if isinstance(value, list):
        return [unpack(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    members = {key: unpack(item, arrays) for key, item in value["members"].items()}
    return _RECORDS[value["record"]](**members) if "record" in value else members


def served(function: Callable[..., Any]) -> Callable[..., Outputs]:
    """Make a function that takes and returns records callable as an op is."""

    @functools.wraps(function)
    def op(call: Call, arguments: Any, **given: Array) -> Outputs:
        arrays: Outputs = {}
        call.facts["answer"] = pack(function(call, **unpack(arguments, given)), arrays)
        return arrays

    return op
