"""The verdict on outputs that came back, and the figures that go with it."""

import math
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from msgspec.structs import replace

from qconform.judge.explain import Explanation
from qconform.judge.search import Observation, is_faulty, names
from qconform.reference.core.arrays import Array
from qconform.reference.core.compare import allowance, distance, misses
from qconform.reference.core.expected import Expected
from qconform.results.records import NOTHING_TO_JUDGE, Number, Result, Worst

_EXAMPLES = 8


def explained(result: Result, explanation: Explanation | None) -> Result:
    """A difference stays `deviates` unless legitimate conventions alone reproduce it, and it is not gross."""
    if explanation is None:
        return result
    return replace(
        result,
        verdict="deviates" if is_faulty(explanation.conventions) or explanation.gross else "convention",
        explanation=names(explanation.conventions),
        alternatives=[names(choice) for choice in explanation.alternatives],
        contradicted=explanation.contradicted,
        gross=explanation.gross,
    )


def number(value: Any) -> Number:
    """A NumPy scalar as strict JSON holds it: a float32 in its shortest form, NaN and infinities as text."""
    if np.asarray(value).dtype.kind in "biu":
        return int(value)
    return float(str(value)) if math.isfinite(value) else str(float(value))


def measure(result: Result, observation: Observation) -> Result:
    """`exact`, `close` or `deviates`, with the worst element: the worst that fails, if any does."""
    tolerance = observation.prepared.case.tolerance
    pairs = {name: (observation.truth[name], actual) for name, actual in observation.actual.items()}
    for name, (expected, actual) in pairs.items():
        if actual.shape != expected.value.shape:
            message = f"{name} has shape {list(actual.shape)}, not {list(expected.value.shape)}"
            return replace(result, verdict="deviates", message=message)

    skipped = {name: _unjudged(expected) for name, (expected, _) in pairs.items()}
    result = replace(
        result,
        elements=sum(marks.size - int(np.count_nonzero(marks)) for marks in skipped.values()),
        optional_outputs=sum(expected.optional for expected, _ in pairs.values()),
        unjudged={
            name: [number(value) for value in np.unique(pairs[name][1][marks])[:_EXAMPLES]]
            for name, marks in skipped.items()
            if marks.any()
        },
    )
    omitted = any(item.value.size for name, item in observation.truth.items() if name in result.unchecked)
    if not result.elements and (result.unjudged or omitted):  # an empty tensor is not meant: its shape is judged
        return replace(result, verdict="not_run", message=NOTHING_TO_JUDGE)
    if all(np.array_equal(expected.value, actual) for expected, actual in pairs.values()):
        return replace(result, verdict="exact", max_abs_error=0.0)
    wrong = {name: misses(*pair, tolerance, skipped[name]) for name, pair in pairs.items()}
    mismatches = sum(int(marks.sum()) for marks in wrong.values())
    errors = {
        name: np.where(wrong[name] if mismatches else ~skipped[name], distance(expected.value, actual), 0.0)
        for name, (expected, actual) in pairs.items()
    }
    name = max(errors, key=lambda name: errors[name].max(initial=0.0))
    if not errors[name].any():
        return replace(result, verdict="exact", max_abs_error=0.0)
    result = _with_totals(result, errors.values()) if mismatches else replace(result, verdict="close")
    return _with_worst(result, observation, name, errors[name])


def _with_totals(result: Result, errors: Iterable[Array]) -> Result:
    wrong = np.concatenate([values[values > 0] for values in errors])
    finite = np.isfinite(wrong)
    with np.errstate(over="ignore"):
        total = min(float(wrong[finite].sum()), sys.float_info.max)
    return replace(
        result, verdict="deviates", mismatches=wrong.size, total_error=total, not_finite=int(np.sum(~finite))
    )


def _unjudged(expected: Expected) -> Array:
    return np.broadcast_to(False if expected.unjudged is None else expected.unjudged, expected.value.shape)


def _with_worst(result: Result, observation: Observation, name: str, errors: Array) -> Result:
    expected, tolerance = observation.truth[name], observation.prepared.case.tolerance
    index = np.unravel_index(errors.argmax(), errors.shape)
    error = float(errors[index])

    def at(values: Any) -> Any:
        return np.broadcast_to(values, errors.shape)[index]

    bases = [expected.basis, f"set by the spec: {tolerance.reason}" if tolerance else ""]
    step = expected.one_step
    return replace(
        result,
        max_abs_error=error if math.isfinite(error) else None,
        steps=round(error / float(at(step))) if step is not None and math.isfinite(error) else None,
        worst=Worst(name, [int(i) for i in index], number(at(expected.value)), number(at(observation.actual[name]))),
        worst_inputs={
            key: number(at(values))
            for key, values in observation.prepared.inputs.items()
            if values.shape == errors.shape and observation.prepared.case.op.elementwise
        },
        bound=float(at(allowance(expected, tolerance))),
        basis="; ".join(filter(None, bases)),
    )
