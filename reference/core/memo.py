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


def _is_large(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size > _LARGEST_ARRAY


def remembered(function: Function) -> Function:
    """Cache the latest results by the content of the positional arguments.

    Large arrays count by identity, and only if they are read-only and no views. Of those calls, the last alone is kept.
    """
    results: dict[Hashable, Any] = {}
    last_large: list[tuple[Hashable, Any, Any]] = [(None, None, None)]

    def of_large(arguments: tuple[Any, ...]) -> Any:
        if any(_is_large(value) and (value.flags.writeable or not value.flags.owndata) for value in arguments):
            return function(*arguments)
        key, last = tuple(id(value) if _is_large(value) else _key(value) for value in arguments), last_large[0]
        if key != last[0]:  # holding the arguments keeps their ids from being used again
            last = last_large[0] = key, arguments, function(*arguments)
        return last[2]

    @functools.wraps(function)
    def lookup(*arguments: Any) -> Any:
        if any(map(_is_large, arguments)):
            return of_large(arguments)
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
