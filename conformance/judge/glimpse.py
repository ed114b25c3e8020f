"""The part of a case's inputs that a finding keeps, so that a report can show what went in."""

from msgspec.structs import replace

from qconform.judge.verdict import number
from qconform.results.records import Glimpse, Result
from qconform.spec.case import Prepared

_MOST_IN_FULL = 16
_FIRST = 4


def with_inputs(result: Result, prepared: Prepared) -> Result:
    if not result.is_finding:
        return result
    inputs = {
        name: Glimpse(
            list(x.shape), [number(value) for value in x.flat[: x.size if x.size <= _MOST_IN_FULL else _FIRST]]
        )
        for name, x in prepared.inputs.items()
        if name not in result.worst_inputs
    }
    return replace(result, inputs=inputs)
