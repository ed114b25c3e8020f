"""One case: an op, its params, and the recipe for its inputs."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from qconform.base.errors import MissingData, UserError, unknown
from qconform.reference.core.arguments import InvalidArgument, as_tensor, require_shape
from qconform.reference.core.arrays import Array
from qconform.reference.core.compare import Tolerance, misses
from qconform.reference.core.expected import Expected, Outputs
from qconform.reference.core.registry import Arguments, Op
from qconform.spec.generators import Source
from qconform.spec.inputs import make_tensor
from qconform.spec.schema import Table


@dataclass(frozen=True, eq=False)
class Case:
    """Holds no tensors, so that any number of cases can wait their turn."""

    path: Path
    id: str
    op: Op
    params: Table
    inputs: Table
    expect: Table = field(default_factory=dict)
    tolerance: Tolerance = field(default_factory=Tolerance)
    #: Built to tell conventions apart. A target's dialect is learned from its answers to these.
    probe: bool = False
    #: Everyday data, not aimed at any fault.
    ordinary: bool = False
    #: Only part of the full profile.
    slow: bool = False
    built_in: bool = False
    #: The first part of its name, where that is not the stem of its file.
    group: str = ""

    @property
    def name(self) -> str:
        return f"{self.group or self.path.stem}/{self.id}"

    def prepare(self, seed: int = 0) -> "Prepared":
        """Make the inputs, compute the ground truth, and hold it against the spec's `expect`."""
        prepared = self.with_inputs(seed)
        _ = prepared.truth
        return prepared

    def with_inputs(self, seed: int = 0) -> "Prepared":
        """As `prepare`, but the ground truth waits until it is used: a target may not even have the op."""
        with self._blamed():
            given = dict(self.params)
            for name in self.op.inputs:
                if name in self.inputs:
                    source = Source(f"{self.id}/{name}/{seed}", given)
                    try:
                        given[name] = make_tensor(f"inputs.{name}", self.inputs[name], self.path.parent, source)
                    except MissingData as error:
                        if not self.built_in:
                            raise
                        return self._without_data(str(error))
            arguments = self.op.bind(**given)
        return Prepared(self, arguments, lambda: self._checked_truth(arguments))

    def _without_data(self, reason: str) -> "Prepared":
        def refuse() -> Outputs:
            raise MissingData(f"{self.name}: {reason}")

        return Prepared(self, dict.fromkeys(self.op.signature.parameters) | self.params, refuse, reason)

    def given(self, arguments: Arguments) -> "Prepared":
        """This case with other arguments. Raises `InvalidArgument` if the op cannot take them."""
        bound = self.op.bind(**arguments)
        return Prepared(self, bound, self.op.expect(bound))

    def _checked_truth(self, arguments: Arguments) -> Outputs:
        with self._blamed():
            truth = self.op.expect(arguments)
            self._check_tolerance(truth)
            for name, description in self.expect.items():
                self._check_expectation(name, description, truth)
        return truth

    def _check_tolerance(self, truth: Outputs) -> None:
        if self.tolerance and all(output.value.dtype.kind != "f" for output in truth.values()):
            raise UserError(f"atol, rtol: {self.op.name} yields integers, which compare exactly; remove them")

    def _check_expectation(self, name: str, description: Any, truth: Outputs) -> None:
        key = f"expect.{name}"
        if name not in truth:
            raise UserError(f"expect: {unknown('output', name, truth)}")
        written = as_tensor(key, make_tensor(key, description, self.path.parent, Source("", {})), "float64")
        expected = truth[name]
        if written.size == 1 == expected.value.size:
            written = written.reshape(expected.value.shape)
        require_shape(key, written, expected.value.shape)
        if expected.value.dtype.kind == "f":  # decimals stand for the nearest float of the output's type
            written = as_tensor(key, written, expected.value.dtype.name)
        _require_agreement(key, written, expected, self.tolerance)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        where = f"{self.path}: case {self.id!r}"
        try:
            yield
        except InvalidArgument as error:
            table = "inputs." if error.field in self.op.inputs else "params." * (error.field in self.op.params)
            raise UserError(f"{where}: {table}{error}") from None
        except UserError as error:
            raise UserError(f"{where}: {error}") from None


def _require_agreement(key: str, written: Any, expected: Expected, tolerance: Tolerance) -> None:
    wrong = np.argwhere(misses(expected, written, tolerance, expected.unjudged))
    if len(wrong):
        index = tuple(wrong[0])
        raise UserError(
            f"{key}{wrong[0].tolist()}: the spec says {written[index]!s} but the reference gives "
            f"{expected.value[index]!s}; correct the spec, or report the reference's value as a bug"
        )


def digest(arrays: Mapping[str, Array], text: str = "") -> str:
    hashed = hashlib.sha256(text.encode())
    for name, values in arrays.items():
        hashed.update(f"{name}{values.dtype.str}{values.shape}".encode())
        hashed.update(np.ascontiguousarray(values).data if values.size else b"")
    return hashed.hexdigest()[:12]


class Prepared:
    """A case with its tensors."""

    def __init__(
        self, case: Case, arguments: Arguments, truth: Outputs | Callable[[], Outputs], missing: str = ""
    ) -> None:
        self.case = case
        #: Why it has no inputs, and cannot run.
        self.missing = missing
        self.arguments = arguments
        #: It is a probe as dialects are learned from it, so what is worked out for it is worth keeping.
        self.is_evidence = False
        self._truth = truth

    @property
    def truth(self) -> Outputs:
        if callable(self._truth):
            self._truth = self._truth()
        return self._truth

    @cached_property
    def fingerprint(self) -> str:
        """Equal where the op, params, inputs and tolerance are, so that results can be compared or reused."""
        return digest(self.inputs, repr((self.case.op.name, self.params, self.case.tolerance)))

    @property
    def params(self) -> Table:
        """Every param, with defaults filled in."""
        return {name: self.arguments[name] for name in self.case.op.params}

    @property
    def inputs(self) -> dict[str, Any]:
        """The inputs that are present."""
        return {name: self.arguments[name] for name in self.case.op.inputs if self.arguments[name] is not None}
