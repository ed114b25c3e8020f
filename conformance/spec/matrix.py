"""Expanding one entry of a spec file over its matrix."""

import fnmatch
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from qconform.base.errors import UserError, unknown
from qconform.spec.schema import MatrixAxis, Table

MAX_CASES = 10_000


def expand(matrix: dict[str, MatrixAxis], settings: dict[str, dict[str, Table]]) -> Iterator[tuple[str, Table]]:
    """Yield, for each combination, the suffix of its id and the values that it sets.

    >>> list(expand({"grid": {"int8": {"dtype": "int8"}}, "scale": [0.5]}, {}))
    [('-int8-scale0.5', {'dtype': 'int8', 'scale': 0.5})]
    """
    axes = [_choices(name, axis, settings) for name, axis in matrix.items()]
    if (count := math.prod(map(len, axes))) > MAX_CASES:
        raise UserError(f"matrix: expands to {count:,} cases, past the limit of {MAX_CASES:,}; split the case")
    for combination in itertools.product(*axes):
        values = {name: value for _, table in combination for name, value in table.items()}
        yield "".join(f"-{label}" for label, _ in combination), values


def _choices(name: str, axis: MatrixAxis, settings: dict[str, dict[str, Table]]) -> list[tuple[str, Table]]:
    if isinstance(axis, str):
        axis = _groups(name, axis, settings)
    if not axis:
        raise UserError(f"matrix.{name}: is empty, which would drop the case; give it a value")
    if isinstance(axis, dict):
        return list(axis.items())
    return [(_label(name, value), {name: value}) for value in axis]


def _groups(name: str, choice: str, settings: dict[str, dict[str, Table]]) -> dict[str, Table]:
    """A table of settings; or for `table/pattern pattern`, those of its groups that match."""
    table, _, patterns = (choice, "", "") if choice in settings else choice.partition("/")
    if table not in settings:
        raise UserError(f"matrix.{name}: {unknown('settings table', table, settings)}")
    groups: dict[str, Table] = {}
    for pattern in patterns.split() or ["*"]:
        matches = {label: group for label, group in settings[table].items() if fnmatch.fnmatchcase(label, pattern)}
        if patterns and not matches:
            raise UserError(f"matrix.{name}: {unknown('group', pattern, settings[table])}")
        groups |= matches
    return groups


def _label(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return name if value else f"not_{name}"
    text = value if isinstance(value, str) else f"{name}{value}"
    return "".join(sign for sign in text.replace(", ", "x") if re.match(r"[\w.+-]", as_letters(sign)))


def as_letters(text: str) -> str:
    """With a letter for each vowel sign, tone mark and joiner: Hindi, Thai and Persian words need them.

    >>> as_letters("ก่อน").isalpha()
    True
    """
    return "".join("a" if unicodedata.category(c)[0] == "M" or c in "\u200c\u200d" else c for c in text)


def substitute(value: Any, variables: Table, used: set[str]) -> Any:
    """Replace each string `$name` with that variable, and note the names in `used`. In a list, `$name...` is spliced.

    >>> substitute([2, "$sample...", "$n"], {"sample": [3, 4], "n": 5}, set())
    [2, 3, 4, 5]
    """
    if isinstance(value, str) and value.startswith("$"):
        if value[1:] not in variables:
            raise UserError(f"{value}: {unknown('matrix variable', value[1:], variables)}")
        used.add(value[1:])
        return variables[value[1:]]
    if isinstance(value, list):
        return [part for item in value for part in _spliced(item, variables, used)]
    if isinstance(value, dict):
        return {key: substitute(item, variables, used) for key, item in value.items()}
    return value


def _spliced(item: Any, variables: Table, used: set[str]) -> list[Any]:
    if not (isinstance(item, str) and item.startswith("$") and item.endswith("...")):
        return [substitute(item, variables, used)]
    values = substitute(item.removesuffix("..."), variables, used)
    return values if isinstance(values, list) else [values]
