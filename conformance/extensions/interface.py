"""What a user's `extend` is given. It takes functions of plain arrays, so that steps and rules stay our own."""

import copy
import functools
import inspect
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from qconform.base.errors import UserError, unknown
from qconform.reference.conventions.codes.rounding import Rounder, nearest_in_loop, tie_rule
from qconform.reference.conventions.kernels.requantization import Scaled, Steps, requantization
from qconform.reference.core import arguments, registry
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import OPS, Op
from qconform.reference.core.rules import CONVENTIONS, Rules, Step
from qconform.reference.tensors.grid import Grid
from qconform.results.records import BROKE, SKIPPED, UNEXPLAINED

Function = TypeVar("Function", bound=Callable[..., Any])
Form = Callable[..., Any]

#: The keyword through which a user's function rounds, so that every tie rule can be tried in it.
_NEAREST = "nearest"
#: Functions of an adapter that are no ops.
_RESERVED = ("start", "extend")


@contextmanager
def blamed(path: Path) -> Iterator[None]:
    """Whatever a user's code raises is bad input, and names its line."""
    try:
        yield
    except arguments.InvalidArgument:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}: line {lines[-1]}" if lines else path
        problem = error if isinstance(error, UserError) else f"{type(error).__name__}: {error}; correct the function"
        raise UserError(f"{where}: {problem}") from None


@dataclass(frozen=True)
class Extension:
    """docs/extending.md is its manual."""

    _path: Path
    _specs: list[Path]

    require = staticmethod(arguments.require)

    def cases(self, spec: str) -> None:
        """Add a spec file, given relative to this file, to the cases that run by default."""
        path = self._path.parent / spec
        if not path.is_file():
            raise UserError(f"there is no file {path}; give a path relative to this file")
        self._specs.append(path)

    @staticmethod
    def within(values: Any, bound: Any, basis: str) -> Expected:
        """A float output that is right to within `bound`, for the reason that `basis` gives."""
        if np.asarray(values).dtype.kind != "f":
            raise UserError("integers compare exactly; return them without `within`")
        return Expected.within(np.asarray(values), np.asarray(bound, np.float64), basis)

    def op(self, *, inputs: Mapping[str, str]) -> Callable[[Function], Function]:
        """Register the ground truth of an op. `inputs` gives each tensor's type, or the param that names it."""

        def register(function: Function) -> Function:
            declared = dict(inspect.signature(function).parameters)
            declared.pop(_NEAREST, None)
            _check_op(function, declared, inputs)

            def definition(*, rules: Rules, **given: Any) -> Outputs:
                with blamed(self._path):
                    outputs = _by_name(_called(function, given, rules))
                    return {
                        name: y if isinstance(y, Expected) else Expected.exact(_numbers(y))
                        for name, y in outputs.items()
                    }

            definition.__name__ = definition.__module__ = function.__name__  # an op is its own topic
            definition.__doc__ = function.__doc__
            definition.__signature__ = inspect.Signature(list(declared.values()))  # type: ignore[attr-defined]
            registry.op(inputs=inputs)(definition)
            return function

        return register

    def convention(
        self, name: str, *, of: str, fault: bool = False, advice: str = ""
    ) -> Callable[[Function], Function]:
        """Register another way to do a step, or a whole op. The function's docstring describes it in reports."""

        def register(function: Function) -> Function:
            if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
                raise UserError(f"{name!r} cannot name a convention; use lower-case words with hyphens")
            if name in CONVENTIONS or name in (UNEXPLAINED, *BROKE, *SKIPPED):
                raise UserError(f"the name {name} is taken; choose another")
            if of not in _STEPS and of not in OPS:
                raise UserError(f"of: {unknown('step or op', of, [*_STEPS, *OPS])}")
            step, shape = _STEPS.get(of) or (OPS[of].whole, functools.partial(_whole, OPS[of]))
            form = blamed(self._path)(shape(function))
            step.convention(name, fault=fault, advice=advice, description=_description(function))(form)
            return function

        return register


def _check_op(function: Form, declared: Mapping[str, inspect.Parameter], inputs: Mapping[str, str]) -> None:
    name = function.__name__
    if name in OPS or name in _RESERVED or name in _STEPS:
        raise UserError(f"the name {name} is taken; rename the function")
    _description(function)
    for key, dtype in inputs.items():
        if key not in declared:
            raise UserError(f"inputs: {unknown('keyword', key, declared)}")
        if dtype not in declared and dtype not in np.sctypeDict:
            raise UserError(f"inputs.{key}: {dtype!r} is no NumPy type and no param of {name}; give one of those")
    for key, item in declared.items():
        if key in ("call", "rules", "observed"):
            raise UserError(f"{name}: the keyword {key} is taken; rename it")
        if key not in inputs and item.annotation is item.empty:
            raise UserError(f"{name}: {key} is neither among the inputs nor annotated; write it like `{key}: float`")


def _description(function: Form) -> str:
    if not (text := inspect.getdoc(function)):
        raise UserError(f"{function.__name__} has no docstring; say in one what it computes, for the reports")
    return text


def _called(function: Form, given: Mapping[str, Any], rules: Rules) -> Any:
    """It gets copies, since a function that wrote to a case's tensors would change what the target is judged on."""
    keywords = copy.deepcopy(dict(given))
    if _NEAREST in inspect.signature(function).parameters:
        keywords[_NEAREST] = lambda values: nearest_in_loop(np.asarray(values), rules)
    return function(**keywords)


def _by_name(outputs: Any) -> Mapping[str, Any]:
    return outputs if isinstance(outputs, Mapping) else {"y": outputs}


def _numbers(values: Any, like: Array | None = None) -> Array:
    array = np.asarray(values)
    if array.dtype.kind not in "iuf":
        raise UserError(f"a function returned {type(values).__name__}; return an array of numbers")
    if like is not None and array.shape != like.shape:
        raise UserError(f"a convention returned the shape {list(array.shape)}; return {list(like.shape)}")
    return array


def _rounding(function: Form) -> Form:
    def form(values: Array, up: Rounder) -> Array:
        values = np.asarray(values)
        return _numbers(function(values.copy()), values).astype(values.dtype)

    return form


def _requantization(function: Form) -> Form:
    def form(values: Scaled, grid: Grid, rules: Rules) -> Steps:
        operands = np.broadcast_arrays(values.whole, values.a_scale, values.b_scale, grid.scale)
        return f64(_numbers(function(*map(np.copy, operands)), operands[0])), grid.zero_point

    return form


def _whole(op: Op, function: Form) -> Form:
    """The outputs that the function gives take the place of the definition's, and keep their bounds."""

    def form(**supplied: Any) -> Outputs:
        outputs = dict(op.definition(**supplied))
        predicted = _called(function, {name: supplied[name] for name in op.signature.parameters}, supplied["rules"])
        for name, values in ({} if predicted is None else _by_name(predicted)).items():
            if name not in outputs:
                raise UserError(f"{function.__name__}: {unknown('output', name, outputs)}")
            due = outputs[name].value
            numbers = _numbers(values, due)
            outputs[name] = replace(outputs[name], centres=(numbers.astype(due.dtype),))
        return outputs

    return form


_STEPS: dict[str, tuple[Step[Any], Callable[[Form], Form]]] = {
    "rounding": (tie_rule, _rounding),
    "requantization": (requantization, _requantization),
}
