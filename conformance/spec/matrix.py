"""Expanding one entry of a spec file over its matrix."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from qconform.errors import UserError, unknown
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
        if axis not in settings:
            raise UserError(f"matrix.{name}: {unknown('settings table', axis, settings)}")
        axis = settings[axis]
    if not axis:
        raise UserError(f"matrix.{name}: is empty, which would drop the case; give it a value")
    if isinstance(axis, dict):
        return list(axis.items())
    return [(_label(name, value), {name: value}) for value in axis]


def _label(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return name if value else f"not_{name}"
    text = value if isinstance(value, str) else f"{name}{value}"
    return re.sub(r"[^\w.+-]", "", text.replace(", ", "x"))


def substitute(value: Any, variables: Table, used: set[str]) -> Any:
    """Replace each string `$name` with that variable, and note the names in `used`."""
    if isinstance(value, str) and value.startswith("$"):
        if value[1:] not in variables:
            raise UserError(f"{value}: {unknown('matrix variable', value[1:], variables)}")
        used.add(value[1:])
        return variables[value[1:]]
    if isinstance(value, list):
        return [substitute(item, variables, used) for item in value]
    if isinstance(value, dict):
        return {key: substitute(item, variables, used) for key, item in value.items()}
    return value
