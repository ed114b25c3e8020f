"""What a result adds for a whole model: where it first departs, and the figures of its training."""

import numpy as np
from msgspec.structs import replace

from qconform.judge.search import Choice, Observation, names
from qconform.judge.verdict import number
from qconform.reference.core.compare import misses
from qconform.reference.core.expected import Outputs
from qconform.reference.core.rules import Rules
from qconform.results.records import ModelResult, Result, as_kind


def with_departure(result: Result, observation: Observation, dialect: Choice) -> Result:
    """Name the first output that departs and, if nothing explains the case, the first that the dialect does not."""
    if result.worst is None:
        return result
    message = f"first departs at {_first_departure(observation, observation.truth)}"
    if not result.explanation and dialect:
        prepared = observation.prepared
        candidate = prepared.case.op.expect(prepared.arguments, Rules(dialect), observation.actual)
        if beyond := _first_departure(observation, candidate):
            message += f"; allowing for {', '.join(names(dialect))}, at {beyond}"
    return replace(result, message=message)


def _first_departure(observation: Observation, candidate: Outputs) -> str:
    tolerance = observation.prepared.case.tolerance
    for name, actual in observation.actual.items():
        expected = candidate[name]
        wrong = np.argwhere(misses(expected, actual, tolerance, observation.truth[name].unjudged))
        if len(wrong):
            index = tuple(wrong[0])
            values = f"expected {number(expected.value[index])}, got {number(actual[index])}"
            return f"{name}{wrong[0].tolist() or ''} ({values})"
    return ""


def with_metrics(result: Result, observation: Observation) -> Result:
    """Keep the figures of a model. What its target gave only as context is no undefined value, and is dropped."""
    shown = (
        name for name, values in observation.actual.items() if observation.truth[name].featured and values.size == 1
    )
    return as_kind(
        ModelResult,
        result,
        metrics={name: number(np.float32(f"{observation.actual[name].item():.4g}")) for name in shown},
        unjudged={},
    )
