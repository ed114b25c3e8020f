"""What a rewritten adapter calls in place of each operation.

The operation is carried out on the real objects. If it involves the framework it is logged, with the adapter's own
values as literals. So the adapter's branches, loops and helpers leave no trace, and only the framework's calls remain.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType, GeneratorType
from typing import Any

import numpy as np

from qconform.adapters.worker.transcript.values import Values, is_adapters

#: Modules that only compute. A call is logged only if one of its arguments comes from the framework.
_ARITHMETIC = ("numpy", "math", "copy")
_PLUMBING = (
    "abc",
    "collections",
    "contextlib",
    "dataclasses",
    "functools",
    "importlib",
    "itertools",
    "operator",
    "sys",
    "typing",
)
_REDUCING = (abs, bytes, float, int, max, min, round, str, sum)
_GATHERING = (dict, iter, list, next, sorted, tuple)
_SIZES = ("shape", "ndim", "size", "nbytes")
#: Where one of these changes nothing, the script leaves it out.
_CONVERSIONS = ("to", "cpu", "contiguous", "float", "astype", "reshape", "asarray", "ascontiguousarray")


def _among(function: Any, functions: tuple[Any, ...]) -> bool:
    return any(function is other for other in functions)


@functools.cache
def _operator(template: str, in_place: bool) -> Callable[..., Any]:
    scope: dict[str, Any] = {}
    body = f"a {template[3:-3]}= b; return a" if in_place else f"return {template.format('a', 'b')}"
    exec(f"def apply(a, b=None): {body}", scope)
    function: Callable[..., Any] = scope["apply"]
    return function


class Recording:
    def __init__(self, log: Path) -> None:
        self.values = Values(log)
        self._owner = os.getpid(), threading.get_ident()
        self._in_framework = False

    @property
    def _active(self) -> bool:
        return not self._in_framework and (os.getpid(), threading.get_ident()) == self._owner

    @contextlib.contextmanager
    def inside(self, framework: bool) -> Iterator[None]:
        before, self._in_framework = self._in_framework, framework
        try:
            yield
        finally:
            self._in_framework = before

    def record(self, kind: str, code: str, action: Callable[[], Any]) -> Any:
        variable = self.values.log(kind, code)
        with self.inside(framework=True):
            try:
                result = action()
            except Exception:
                self.values.log("raised", "", variable)
                raise
        return result if kind == "effect" else self.values.track(result, variable)

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """An op's function, which also logs where the case begins and what its outputs are."""

        def answer(call: Any, **arguments: Any) -> Any:
            self.values.log("begin", " ".join(name for name in arguments if isinstance(arguments[name], np.ndarray)))
            for name, value in arguments.items():
                self.values.hint(value, name)
            outputs = function(call, **arguments)
            for name, value in outputs.items():
                if self.values.is_live(value):
                    self.values.log("output", self.values.code(value), name)
            return outputs

        return answer

    def imported(self, value: Any, name: str, module: str, statement: str) -> None:
        root = module.partition(".")[0]
        if not root.startswith("qconform") and root not in _PLUMBING:
            self.values.log("import", statement, name)
            self.values.track(value, name, live=root not in _ARITHMETIC)

    def named(self, names: str | tuple[str, ...], value: Any) -> Any:
        if not self._active:
            return value
        if isinstance(names, str):
            self.values.hint(value, names)
            return value
        items = list(self.each(value))
        for name, item in zip(names, items, strict=False):
            self.values.hint(item, name)
        return items

    def each(self, items: Any) -> Any:
        """Something to iterate over, whose members can be named."""
        if not self._active or not self.values.is_live(items) or isinstance(items, list | tuple | dict | str):
            return items
        if isinstance(items, np.ndarray):
            return [self.on(items)[index] for index in range(len(items))]
        return self.call(list, items)

    def on(self, owner: Any) -> Any:
        """Stands in for an object while one of its attributes or items is read or written."""
        watched = self._active and (self.values.find(owner) or isinstance(owner, np.ndarray))
        return _Access(self, owner) if watched else owner

    def operate(self, template: str, in_place: bool, *operands: Any) -> Any:
        action = functools.partial(_operator(template, in_place), *operands)
        if not self._active or not any(map(self.values.is_live, operands)):
            return self.derived(action(), operands)
        codes = [self.values.code(item) for item in operands]
        result = self.record("value", template.format(*(f"({code})" for code in codes)), action)
        if template in ("{} + {}", "{} - {}") and codes[1] == "0" and _is_same(result, operands[0]):
            self.values.log("same", codes[0], self.values.code(result))
        return result

    def derived(self, result: Any, sources: tuple[Any, ...]) -> Any:
        if isinstance(result, np.ndarray) and sources and not self.values.find(result):
            self.values.hint(result, self.values.hint_of(sources[0]))
        return result

    @contextlib.contextmanager
    def block(self, manager: Any, name: str) -> Iterator[Any]:
        if not self._active or not self.values.is_live(manager):
            with manager as value:
                yield value
            return
        variable = self.values.log("with", self.values.code(manager))
        with manager as value:
            yield self.named(name, self.values.track(value, variable))
        self.values.log("end", "")

    def call(self, function: Any, /, *positional: Any, **keywords: Any) -> Any:
        return self._call("call", function, positional, keywords)

    def perform(self, function: Any, /, *positional: Any, **keywords: Any) -> Any:
        """A call that is made for its effect."""
        return self._call("effect", function, positional, keywords)

    def _call(self, kind: str, function: Any, positional: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        values = self.values
        if not self._active:
            return function(*positional, **keywords)
        if isinstance(function, functools.partial) and not values.find(function):
            return self._call(kind, function.func, function.args + positional, function.keywords | keywords)
        if function is importlib.import_module and not positional[0].startswith((".", "qconform")):
            values.log("effect-import" if kind == "effect" else "import", f"import {positional[0]}", positional[0])
            return values.track(function(*positional), positional[0])
        if _among(function, (getattr, setattr)):
            return function(self.on(positional[0]), *positional[1:])
        if function is map:
            return (self.call(positional[0], *row) for row in zip(*map(self.each, positional[1:]), strict=False))
        if _among(function, (zip, enumerate, reversed)):
            return function(*map(self.each, positional), **keywords)
        if self._computes(function):
            positional = tuple(list(item) if isinstance(item, GeneratorType) else item for item in positional)
        sources = (function.__self__,) if isinstance(getattr(function, "__self__", 0), np.ndarray) else positional
        if not self._concerns_framework(function, positional, keywords):
            return self.derived(function(*positional, **keywords), sources)
        kind = "value" if kind == "call" and (self._computes(function) or _among(function, _GATHERING)) else kind
        positional = tuple(map(self._callback, positional))
        keywords = {name: self._callback(value) for name, value in keywords.items()}
        source = getattr(function, "__self__", None) if values.is_live(function) else next(iter(sources), None)
        before, result = values.find(source), self._record_call(kind, function, positional, keywords)
        converts = kind != "effect" and getattr(function, "__name__", "") in _CONVERSIONS
        if before and converts and _is_same(result, source):
            values.log("same", before.code, values.code(result))
        return result

    def _record_call(self, kind: str, function: Any, positional: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        values = self.values
        words = [*map(values.code, positional), *(f"{name}={values.code(value)}" for name, value in keywords.items())]
        arrays = (item for item in (*positional, *keywords.values()) if isinstance(item, np.ndarray))
        given = [(array, values.code(array), array.tobytes()) for array in arrays]
        code = f"{values.code(function)}({', '.join(words)})"
        result = self.record(kind, code, lambda: function(*positional, **keywords))
        for array, name, contents in given:
            if array.tobytes() != contents:  # the framework wrote its answer there
                values.track(array, name)
        return result

    def _computes(self, function: Any) -> bool:
        known = self.values.find(function)
        if known:
            return not known.live
        is_numpy = isinstance(function, type) and issubclass(function, np.generic)
        return is_numpy or _among(function, _REDUCING) or isinstance(getattr(function, "__self__", None), np.ndarray)

    def _concerns_framework(self, function: Any, positional: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
        if self.values.is_live(function):
            return True
        if isinstance(function, type) and is_adapters(function):  # a subclass of one of the framework's classes
            roots = {base.__module__.partition(".")[0] for base in function.__mro__ if not is_adapters(base)}
            return bool(roots - {builtins.__name__, *_PLUMBING})
        if _among(function, (min, max)) and all(isinstance(item, int) for item in positional):
            return False  # gives one of them back, which keeps its name
        if _among(function, _GATHERING):
            return any(self.values.is_live(item) and not isinstance(item, list | tuple) for item in positional)
        return self._computes(function) and self.values.holds_live([positional, keywords])

    def _callback(self, function: Any) -> Any:
        """A local function that the framework will call. Its first call is logged as its body."""
        if not isinstance(function, FunctionType) or "<locals>" not in function.__qualname__:
            return function
        if self.values.find(function) or not is_adapters(function):
            return function
        variable, called = self.values.log("function", function.__name__), False

        @functools.wraps(function)
        def logged(*positional: Any, **keywords: Any) -> Any:
            nonlocal called
            if called or keywords or (os.getpid(), threading.get_ident()) != self._owner:
                return function(*positional, **keywords)
            called, names = True, iter(inspect.signature(function).parameters)
            self.values.log("body", "", variable)
            given = [self.values.track(item, self.values.log("parameter", next(names, ""))) for item in positional]
            with self.inside(framework=False):
                result = function(*given)
            self.values.log("return", self.values.code(result))
            self.values.log("end", "")
            return result

        return self.values.track(logged, variable)


def _is_same(result: Any, source: Any) -> bool:
    arrays = isinstance(result, np.ndarray) and isinstance(source, np.ndarray)
    return result is source or (
        arrays and (result.dtype, result.shape) == (source.dtype, source.shape) and not result.dtype.metadata
    )


class _Access:
    def __init__(self, recording: Recording, owner: Any) -> None:
        object.__setattr__(self, "state", (recording, owner))

    def __getattribute__(self, name: str) -> Any:
        recording, owner = _state(self)
        with recording.inside(framework=True):
            value = getattr(owner, name)
        values, known = recording.values, recording.values.find(owner)
        if not known:
            return recording.derived(value, (owner,))
        if name in _SIZES and isinstance(value, int | tuple):
            return value
        code = f"{known.code}.{name}"
        if not code.startswith("_v") or inspect.isroutine(value):  # the same whenever it is read
            return values.track(value, code, known.live)
        return value if values.is_live(value) else recording.record("value", code, lambda: value)

    def __getitem__(self, key: Any) -> Any:
        recording, owner = _state(self)
        values = recording.values
        if not values.holds_live([owner, key]):
            return recording.derived(owner[key], (owner,))
        if isinstance(owner, list | tuple | dict) and values.is_live(owner[key]):
            return owner[key]
        return recording.record("value", f"{values.code(owner)}[{values.index(key)}]", lambda: owner[key])

    def __setattr__(self, name: str, value: Any) -> None:
        recording, owner = _state(self)
        code = f"{recording.values.code(owner)}.{name} = {recording.values.code(value)}"
        recording.record("effect", code, lambda: setattr(owner, name, value))

    def __setitem__(self, key: Any, value: Any) -> None:
        recording, owner = _state(self)
        values = recording.values
        if not values.holds_live([owner, key, value]):
            owner[key] = value
            return
        values.track(owner, values.code(owner))
        code = f"{values.code(owner)}[{values.index(key)}] = {values.code(value)}"
        recording.record("effect", code, lambda: owner.__setitem__(key, value))

    def __delitem__(self, key: Any) -> None:
        del _state(self)[1][key]

    def __delattr__(self, name: str) -> None:
        delattr(_state(self)[1], name)


def _state(access: _Access) -> tuple[Recording, Any]:
    state: tuple[Recording, Any] = object.__getattribute__(access, "state")
    return state
