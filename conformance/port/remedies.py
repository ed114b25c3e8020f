"""Settings that a user can change to step around a convention. `port` tries each before it offers one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from qconform.base.errors import UserError
from qconform.reference.core.arguments import InvalidArgument
from qconform.spec.case import Case, Prepared


@dataclass(frozen=True)
class Remedy:
    setting: str
    #: The new value of a param, given its name and old value.
    param: Callable[[str, Any], Any] = lambda name, value: value
    #: The same for an input.
    input: Callable[[str, Any], Any] = lambda name, value: value

    def apply(self, case: Case, seed: int) -> Prepared | None:
        """The case under this setting, with its inputs generated anew so that they still aim at its ties.

        None if the op refuses the setting, or if fixed inputs would now miss their aim.
        """
        params = {name: self.param(name, value) for name, value in case.params.items()}
        generated = any(isinstance(item, dict) and "generator" in item for item in case.inputs.values())
        if params != case.params and not generated:
            return None
        try:
            prepared = replace(case, params=params, expect={}).prepare(seed)
            return case.given(prepared.arguments | {k: self.input(k, v) for k, v in prepared.inputs.items()})
        except (UserError, InvalidArgument):
            return None


def _each(suffix: str, change: Callable[[Any], Any]) -> Callable[[str, Any], Any]:
    def param(name: str, value: Any) -> Any:
        if not name.endswith(suffix) or name == "grad_scale":
            return value
        return [change(item) for item in value] if isinstance(value, list) else change(value)

    return param


def _halved(operand: str) -> Callable[[str, Any], Any]:
    return lambda name, values: values // 2 if name == operand and values.dtype.kind in "iu" else values


REMEDIES = (
    Remedy("keep the weights to 7 bits", input=_halved("w")),
    Remedy("keep the activations to 7 bits", input=_halved("x")),
    Remedy("use scales that are powers of two", param=_each("scale", lambda s: 2.0 ** round(math.log2(s)))),
    Remedy("use a zero point of 0", param=_each("zero_point", lambda zero_point: 0)),
)
