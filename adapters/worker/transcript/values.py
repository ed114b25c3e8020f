"""Knowing which objects came from the framework, and what a script calls each value."""

from __future__ import annotations

import builtins
import dataclasses
import inspect
import itertools
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qconform.adapters.worker.transcript.literals import literal, type_name

#: Stands for a value that has no source code. A script that needs one is not written.
UNKNOWN = "_unknown"


class Known(NamedTuple):
    #: Kept alive, so that its id is not used again.
    value: Any
    code: str
    #: It is the framework's, or was computed from something that is.
    live: bool


class _Int(int):
    """Small integers are shared by everyone, so one from the framework is given an identity of its own."""


def _with_own_identity(value: float | str) -> float | str:
    return _Int(value) if isinstance(value, int) else value * 1.0 if isinstance(value, float) else f" {value}"[1:]


def is_adapters(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("qconform")


def _is_shared(value: Any) -> bool:
    if isinstance(value, np.dtype):
        return not value.metadata
    if isinstance(value, type):
        return value.__module__ in ("builtins", "numpy")
    return value is None or isinstance(value, bool | np.bool_) or (isinstance(value, tuple) and not value)


class Values:
    """Each line of the log is `[kind, variable, code]`, and is written at once, since the next call may crash."""

    def __init__(self, log: Path) -> None:
        self._stream = log.open("w", buffering=1, encoding="utf-8")
        self._known: dict[int, Known] = {}
        self._hints: dict[int, tuple[Any, str]] = {}
        self._data: dict[tuple[int, str], tuple[Any, str]] = {}
        self._variables = (f"_v{number}" for number in itertools.count())

    def log(self, kind: str, code: str, variable: str | None = None) -> str:
        variable = variable or next(self._variables)
        self._stream.write(json.dumps([kind, variable, code]) + "\n")
        return variable

    def find(self, value: Any) -> Known | None:
        return self._known.get(id(value))

    def is_live(self, value: Any) -> bool:
        return id(value) in self._known and self._known[id(value)].live

    def holds_live(self, value: Any) -> bool:
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
        return self.is_live(value) or any(map(self.holds_live, items))

    def track(self, value: Any, code: str, live: bool = True) -> Any:
        """Remember a value and its members. The caller must go on with the value that is returned."""
        if _is_shared(value) or (not live and isinstance(value, int | float | str)):
            return value
        if type(value) in (int, float, str):
            value = _with_own_identity(value)
        self._known[id(value)] = Known(value, code, live)
        listed = enumerate(value) if isinstance(value, list | tuple) else ()
        members = value.items() if isinstance(value, dict) else listed
        for key, item in members:
            if not isinstance(item, int | str) and not self.find(item):
                self.track(item, f"{code}[{key!r}]", live)
                if isinstance(item, float):
                    self._known[id(item)] = Known(item, f"{code}[{key!r}]", live)
        return value

    def hint(self, value: Any, name: str) -> None:
        """Suggest a name. An array of the adapter's own keeps its first, which is that of the input it came from."""
        if known := self.find(value):
            self.log("hint", name, known.code)
        elif isinstance(value, np.ndarray) and name:
            self._hints.setdefault(id(value), (value, name))

    def hint_of(self, value: Any) -> str:
        return self._hints.get(id(value), (None, ""))[1]

    def code(self, value: Any) -> str:
        if known := self.find(value):
            return known.code
        if isinstance(value, np.ndarray):
            return self._array(value)
        if value is None or isinstance(value, bool | int | float | str | bytes | range | np.generic):
            return literal(value)
        if isinstance(value, np.dtype):
            return f"np.dtype({type_name(value)})"
        if isinstance(value, list):
            return f"[{', '.join(map(self.code, value))}]"
        if isinstance(value, tuple):
            return f"({''.join(f'{self.code(item)}, ' for item in value)})"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{self.code(key)}: {self.code(item)}' for key, item in value.items())}}}"
        return self._named(value)

    def index(self, key: Any) -> str:
        if isinstance(key, tuple) and key:
            return "".join(f"{self.index(part)}, " for part in key)
        if isinstance(key, slice):
            return ":".join("" if end is None else self.code(end) for end in (key.start, key.stop, key.step))
        return "..." if key is ... else self.code(key)

    def _array(self, value: Any) -> str:
        key = id(value), literal(value)
        if key not in self._data:
            self._data[key] = value, self.log("data", key[1])
            self.log("hint", self.hint_of(value), self._data[key][1])
        return self._data[key][1]

    def _named(self, value: Any) -> str:
        name = getattr(value, "__name__", "")
        if getattr(builtins, name, None) is value:
            return name
        if isinstance(value, type) and issubclass(value, np.generic):
            return type_name(np.dtype(value))
        if isinstance(owner := getattr(value, "__self__", None), np.ndarray):
            return f"{self.code(owner)}.{name}"
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = (self.code(getattr(value, field.name)) for field in dataclasses.fields(value))
            return f"{self.code(type(value))}({', '.join(fields)})"
        if is_adapters(value) and getattr(sys.modules[value.__module__], name, None) is value:
            return self.log("definition", f"{name} {inspect.getfile(sys.modules[value.__module__])}")
        return UNKNOWN
