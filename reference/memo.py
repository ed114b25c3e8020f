"""Remembering work that no convention affects. A search runs one small case hundreds of times."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

_LARGEST_ARRAY = 4096
_ENTRIES = 64


def _key(value: Any) -> Hashable:
    return (value.shape, value.dtype.str, value.tobytes()) if isinstance(value, np.ndarray) else repr(value)


def remembered(function: Function) -> Function:
    """Cache the latest results by the content of the positional arguments, unless one is a large array."""
    results: dict[Hashable, Any] = {}

    @functools.wraps(function)
    def lookup(*arguments: Any) -> Any:
        if any(isinstance(value, np.ndarray) and value.size > _LARGEST_ARRAY for value in arguments):
            return function(*arguments)
        key = tuple(map(_key, arguments))
        result = results.get(key)
        if result is None:
            if len(results) >= _ENTRIES:
                results.clear()
            # The result may hold on to its arrays, and the caller is free to change them.
            copies = (value.copy() if isinstance(value, np.ndarray) else value for value in arguments)
            result = results[key] = function(*copies)
        return result

    return cast(Function, lookup)
