"""Telling rounding from bugs, with no knowledge of the engine. docs/inference.md has the rule."""

import numpy as np

from qconform.judge.search import Choice, Observation
from qconform.reference.conventions.leeway import MULTIPLIER_ERROR, extremes
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.compare import allowance, misses
from qconform.reference.core.expected import Expected
from qconform.reference.core.registry import Arguments
from qconform.reference.core.rules import RecordingRules, Rules
from qconform.reference.tensors.formats import REAL_FORMATS

#: On the way to a code: the scale's reciprocal, the product, and the sum with the zero point.
NARROW_ROUNDINGS = 3


def beyond_rounding(observation: Observation, explanation: Choice) -> int:
    """How many elements lie outside what any careful order and precision of the op's arithmetic can give.

    Where the target follows another published definition, as the `explanation` says, that one says what is due.
    """
    definition = frozenset(convention for convention in explanation if convention.redefines)
    rules, prepared = RecordingRules(definition), observation.prepared
    leeway, share = prepared.case.op.leeway, _share(prepared.arguments)
    due, count, open_ = observation.under(rules), 0, []
    for name, actual in observation.actual.items():
        if due[name].value.shape != actual.shape:
            count += max(actual.size, due[name].value.size, 1)
        else:
            open_.append(_Differences(name, due[name], observation, leeway, share))
    for extreme in extremes(Rules(definition), leeway, share, rules.consulted):
        if not any(differences.outside for differences in open_):
            break
        outputs = observation.under(extreme)
        for differences in open_:
            differences.admit(outputs[differences.name].value)
    return count + sum(differences.outside for differences in open_)


def _share(arguments: Arguments) -> float:
    """The relative error of careful arithmetic, which is larger where the case itself asks for a narrow type."""
    roundoff = REAL_FORMATS[arguments.get("float_dtype", "float32")].precision.unit_roundoff
    return max(MULTIPLIER_ERROR, NARROW_ROUNDINGS * roundoff)


class _Differences:
    """The elements of one output that are not what is due, each with the interval that rounding is known to reach."""

    def __init__(self, name: str, due: Expected, observation: Observation, leeway: float, share: float) -> None:
        actual, truth, tolerance = (
            observation.actual[name],
            observation.truth[name],
            observation.prepared.case.tolerance,
        )
        self.name = name
        self._wrong = misses(due, actual, tolerance, truth.unjudged if truth.value.shape == actual.shape else None)
        self._actual, self._low = self._pick(actual), self._pick(due.value)
        self._high = self._low
        self._noise = self._pick(allowance(due, tolerance))
        if due.value.dtype.kind == "f":
            scale = due.inherited_scale if due.scale is None else due.scale
            self._noise += np.nan_to_num(leeway * self._pick(scale) + share * np.abs(self._low), posinf=0)
        else:
            self._noise += self._pick(due.inherited_scale)

    def _pick(self, values: Array | float) -> Array:
        return f64(np.broadcast_to(values, self._wrong.shape)[self._wrong])

    def admit(self, values: Array) -> None:
        if values.shape == self._wrong.shape:
            reached = self._pick(values)
            self._low, self._high = np.fmin(self._low, reached), np.fmax(self._high, reached)

    @property
    def outside(self) -> int:
        inside = (self._actual >= self._low - self._noise) & (self._actual <= self._high + self._noise)
        return int(np.count_nonzero(~inside))
