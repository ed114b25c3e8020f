"""Turning what a spec says of a tensor, a literal, a file or a generator, into an array."""

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any, Literal, get_args, get_origin

import numpy as np

from qconform.base.errors import UserError, unknown
from qconform.base.files import convert
from qconform.reference.core.arguments import InvalidArgument
from qconform.reference.core.arrays import Array
from qconform.spec import generators
from qconform.spec.generators import GENERATORS, Source, check_shape


@functools.cache
def all_generators() -> dict[str, Callable[..., Array]]:
    for module in pkgutil.iter_modules(generators.__path__):
        importlib.import_module(f"{generators.__name__}.{module.name}")
    return GENERATORS


def make_tensor(field: str, description: Any, folder: Path, source: Source) -> Any:
    """Return an array, or a literal as it was written."""
    if isinstance(description, str):
        description = {"file": description}
    if not isinstance(description, dict):
        return description
    if list(description) == ["file"]:
        return read_npy(folder / str(description["file"]).replace("\\", "/"), f"{field}: ")
    options = dict(description)
    name = options.pop("generator", None)
    if name is None:
        raise UserError(f'{field}: give a list, {{ file = "x.npy" }} or {{ generator = "uniform", ... }}')
    if not isinstance(name, str) or name not in all_generators():
        raise UserError(f"{field}: {unknown('generator', name, GENERATORS)}")
    seeded = Source(f"{source.key}/{options.pop('seed', 0)}", source.arguments)
    try:
        with np.errstate(all="ignore"):
            return GENERATORS[name](seeded, **typed_keywords(field, options, _options(GENERATORS[name])))
    except InvalidArgument as error:
        if error.field in source.arguments:
            raise
        raise UserError(f"{field}.{error}") from None


@functools.cache
def _options(function: Callable[..., Array]) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(function, eval_str=True).parameters.items())[1:])


def typed_keywords(field: str, given: dict[str, Any], declared: Mapping[str, inspect.Parameter]) -> dict[str, Any]:
    """Check a table against a function's annotated parameters. Words may be in any letter case."""
    for name in given:
        if name not in declared:
            raise UserError(f"{field}: {unknown('key', name, declared)}")
    for name, parameter in declared.items():
        if name not in given and parameter.default is parameter.empty:
            raise UserError(f"{field}.{name}: is missing; add it")
    return {name: _typed(f"{field}.{name}", value, declared[name].annotation) for name, value in given.items()}


def _typed(field: str, value: Any, annotation: Any) -> Any:
    if isinstance(value, str):
        value = value.strip().lower()
        if get_origin(annotation) is Literal and value not in get_args(annotation):
            raise UserError(f"{field}: {unknown('value', value, get_args(annotation))}")
    return convert(field, value, annotation)


def read_npy(path: Path, prefix: str = "") -> Array:
    """Read an array without unpickling anything, and without allocating for a shape past the limits."""
    try:
        mapped = np.lib.format.open_memmap(path, mode="r")
        check_shape(mapped.shape)
    except OSError as error:
        raise UserError(f"{prefix}{path}: {error.strerror}; check the path") from None
    except InvalidArgument as error:
        raise UserError(f"{prefix}{path}: {error}") from None
    except (ValueError, EOFError, OverflowError, SyntaxError, TokenError) as error:
        advice = "save a numeric array with numpy.save"
        raise UserError(f"{prefix}{path}: not a whole .npy file of numbers ({error}); {advice}") from None
    return np.array(mapped, dtype=mapped.dtype.newbyteorder("="), order="C")
