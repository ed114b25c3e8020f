"""What an adapter's function is given and returns, read from the op's definition and from one of its cases."""

import fnmatch
import functools
import inspect
import json
import types
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import numpy as np

from qconform.base.errors import UserError, unknown
from qconform.base.files import read_toml
from qconform.reference.core.registry import OPS, Op
from qconform.spec.case import Case, Prepared
from qconform.spec.loader import built_in_cases

_LONGEST_EXAMPLE = 40


class Keyword(NamedTuple):
    name: str
    type: str
    #: What the example case gives.
    example: str
    #: Empty where the op's definition says it.
    meaning: str


@dataclass(frozen=True)
class Description:
    op: Op
    #: Everyday data if there is such a case. None for a user's op without cases.
    example: Prepared | None

    @classmethod
    def of(cls, name: str) -> "Description":
        if name.strip().lower() not in OPS:
            raise UserError(unknown("op", name, OPS))
        op = OPS[name.strip().lower()]
        cases = [case for case in built_in_cases() if case.op is op and not case.slow]
        chosen = min(cases, key=_plainness, default=None)
        return cls(op, chosen.with_inputs() if chosen else None)

    @property
    def definition(self) -> str:
        """Without the worked examples, which call the reference and not an adapter."""
        own = (inspect.getdoc(self.op.definition) or "").partition(">>>")[0].strip()
        module = inspect.getmodule(self.op.definition)
        shared = ((module and inspect.getdoc(module)) or "").partition("\n")[2].strip()  # all but its title
        return f"{own}\n\n{shared}".strip()

    @property
    def keywords(self) -> list[Keyword]:
        return [
            Keyword(
                name,
                self._type(item),
                _shown(self.example.arguments[name]) if self.example else "",
                self._meaning(name),
            )
            for name, item in self.op.signature.parameters.items()
        ]

    @property
    def outputs(self) -> dict[str, str]:
        """Those of the example. Other params can ask for more, as the definition says."""
        truth = self.example.truth if self.example else {}
        return {name: _shown(due.value) for name, due in truth.items()}

    def _type(self, item: inspect.Parameter) -> str:
        if item.name not in self.op.inputs:
            return _in_words(item.annotation)
        dtype = self.op.inputs[item.name]
        held = "" if callable(dtype) else f" of `{dtype}`" if dtype in self.op.params else f" of {dtype}"
        return f"array{held}" + " or None" * (item.default is None)

    def _meaning(self, name: str) -> str:
        meanings = _meanings()
        patterns = [
            key for key in meanings if fnmatch.fnmatchcase(f"{self.op.name}.{name}" if "." in key else name, key)
        ]
        is_own = f"`{name}`" in self.definition
        return meanings[patterns[0]] if patterns and ("." in patterns[0] or not is_own) else ""


def _plainness(case: Case) -> tuple[bool, bool, bool, int]:
    """Small, everyday, of 8 bits, and with many keywords given."""
    wide = case.params.get("dtype") == "int16"
    return case.path.stem == "large", not case.ordinary, wide, -len(case.params) - len(case.inputs)


@functools.cache
def _meanings() -> dict[str, str]:
    return read_toml(Path(__file__).with_suffix(".toml"))


def _in_words(annotation: Any) -> str:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return ", ".join(map(json.dumps, parts))
    if origin is Annotated:
        return _in_words(parts[0])
    if origin in (Union, types.UnionType):
        return " or ".join(dict.fromkeys(map(_in_words, parts)))
    if origin in (list, tuple):
        return f"list[{_in_words(parts[0])}]"
    return "None" if annotation is types.NoneType else getattr(origin or annotation, "__name__", "any")


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    text = "None" if value is None else str(value) if isinstance(value, bool) else json.dumps(value, default=str)
    return text if len(text) <= _LONGEST_EXAMPLE else f"{text[:_LONGEST_EXAMPLE]}..."
