"""The table of ops. Decorating a definition with `@op` is all that it takes to join it."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qconform.reference.core.arguments import as_tensor
from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Outputs
from qconform.reference.core.rules import STANDARD, Rules, Step

Arguments = dict[str, Any]
Definition = Callable[..., Outputs]
#: A NumPy type, the name of the param that holds one, or a function of the arguments that returns one.
InputType = str | Callable[[Arguments], str]

#: The default of an argument that `Op.complete` fills in, so that the definition never sees None.
DERIVED: Any = None
#: A value that is first rounded to half steps, the coarsest that leave a second rounding to do, moves by so much.
ROUNDED_TWICE = 0.25


@Step
def arguments_read(arguments: Arguments) -> Arguments:
    """The arguments that an implementation really computes with."""
    return arguments


@Step
def outputs_written(outputs: Outputs) -> Outputs:
    return outputs


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    definition: Definition
    inputs: Mapping[str, InputType]
    #: Fills in, in place, the defaults that depend on other arguments.
    complete: Callable[[Arguments], None]
    #: An output element depends on the input elements at its own index, so a report can show them.
    elementwise: bool
    #: Its outputs are a model's, in the order of stages and layers, so the first that departs is worth naming.
    staged: bool
    #: How far, in steps, careful arithmetic can have moved a value by the time it is rounded to a code.
    leeway: float

    @functools.cached_property
    def public(self) -> Callable[..., Any]:
        """The function that `qconform.reference` offers, which takes plain data and returns plain arrays."""

        @functools.wraps(self.definition)
        def function(*positional: Any, **keywords: Any) -> Any:
            outputs = self.expect(self.bind(*positional, **keywords))
            values = {name: output.value for name, output in outputs.items()}
            return values["y"] if list(values) == ["y"] else values

        function.__signature__ = self.signature  # type: ignore[attr-defined]
        return function

    @functools.cached_property
    def whole(self) -> Step[Definition]:
        """The definition as one step, for a convention that replaces all of it."""
        return Step(self.definition)

    @property
    def topic(self) -> str:
        """The name of the module that holds this op."""
        return self.definition.__module__.rpartition(".")[2]

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.definition) or "").partition("\n")[0]

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        """The inputs and params: the definition's signature without what the harness supplies."""
        declared = inspect.signature(self.definition, eval_str=True).parameters
        return inspect.Signature([item for name, item in declared.items() if name not in ("rules", "observed")])

    @property
    def params(self) -> list[str]:
        return [name for name in self.signature.parameters if name not in self.inputs]

    @functools.cached_property
    def observes(self) -> bool:
        """Whether the definition takes `observed`: a target's outputs, or None when the reference runs alone.

        Such an op can judge one stage on what the target itself fed it, or judge the quality of a free choice.
        """
        return "observed" in inspect.signature(self.definition).parameters

    def bind(self, *positional: Any, **keywords: Any) -> Arguments:
        """Return every input and param by name, with defaults filled in and inputs converted."""
        bound = self.signature.bind(*positional, **keywords)
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        self.complete(arguments)
        for name, dtype in self.inputs.items():
            if arguments[name] is not None:
                storage = dtype(arguments) if callable(dtype) else arguments.get(dtype, dtype)
                arguments[name] = as_tensor(name, arguments[name], storage)
        return arguments

    def expect(
        self, arguments: Arguments, rules: Rules = STANDARD, observed: Mapping[str, Array] | None = None
    ) -> Outputs:
        read = rules[arguments_read](arguments)
        try:
            outputs = self._defined(read, rules, observed)
        except ValueError:
            if read is arguments:
                raise
            outputs = self._defined(arguments, rules, observed)  # what was misread makes no sense for this case
        return rules[outputs_written](outputs)

    def _defined(self, arguments: Arguments, rules: Rules, observed: Mapping[str, Array] | None) -> Outputs:
        supplied = {"rules": rules, "observed": observed} if self.observes else {"rules": rules}
        with np.errstate(all="ignore"):  # overflow and NaN are subjects here, not accidents
            return rules[self.whole](**arguments, **supplied)


OPS: dict[str, Op] = {}


def op(
    *,
    inputs: Mapping[str, InputType],
    complete: Callable[[Arguments], None] = lambda arguments: None,
    elementwise: bool = False,
    staged: bool = False,
    leeway: float = ROUNDED_TWICE,
) -> Callable[[Definition], Callable[..., Any]]:
    """Register a definition, and replace it with the public function that returns plain arrays."""

    def register(definition: Definition) -> Callable[..., Any]:
        OPS[definition.__name__] = Op(definition.__name__, definition, inputs, complete, elementwise, staged, leeway)
        return OPS[definition.__name__].public

    return register
