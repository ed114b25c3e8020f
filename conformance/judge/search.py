"""Searching for the conventions that reproduce what a target computed."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import Any

from qconform.judge.compare import count_misses
from qconform.reference.expected import Outputs
from qconform.reference.floats import Array
from qconform.reference.rules import Convention, RecordingRules, Step
from qconform.spec.case import Prepared, digest

Choice = frozenset[Convention]
NONE: Choice = frozenset()

#: A search of large tensors gets fewer trials. Counts, not seconds, so that every machine finds the same.
_FEWEST_TRIALS = 150
_ELEMENT_BUDGET = 20_000_000


def names(choice: Iterable[Convention]) -> list[str]:
    return sorted(convention.name for convention in choice)


def is_faulty(choice: Iterable[Convention]) -> bool:
    return any(convention.fault for convention in choice)


class Observation:
    """What a target computed for one case."""

    def __init__(self, prepared: Prepared, actual: Mapping[str, Array]) -> None:
        self.prepared = prepared
        self.actual = actual
        self.size = sum(values.size for values in (*actual.values(), *prepared.inputs.values()))
        shaped_alike = all(values.shape == prepared.truth[name].value.shape for name, values in actual.items())
        self._observed = actual if prepared.case.op.observes and shaped_alike else None
        self._trials: dict[Choice, tuple[int, set[Step[Any]]]] = {}

    @cached_property
    def digest(self) -> str:
        return digest(self.actual)

    @cached_property
    def truth(self) -> Outputs:
        """The ground truth, which for some ops depends on what the target did at earlier stages."""
        if self._observed is None:
            return self.prepared.truth
        return self.prepared.case.op.expect(self.prepared.arguments, observed=self._observed)

    def trial(self, choice: Choice) -> tuple[int, set[Step[Any]]]:
        """How many elements these conventions fail to reproduce, and which steps the op consulted."""
        if choice not in self._trials:
            case, rules = self.prepared.case, RecordingRules(choice)
            candidate = case.op.expect(self.prepared.arguments, rules, self._observed)
            missed = count_misses(candidate, self.truth, self.actual, case.tolerance)
            self._trials[choice] = missed, rules.consulted
        return self._trials[choice]


def missed(evidence: Sequence[Observation], choice: Choice) -> int:
    return sum(observation.trial(choice)[0] for observation in evidence)


def _consulted(evidence: Sequence[Observation], choice: Choice) -> set[Step[Any]]:
    return set[Step[Any]]().union(*(observation.trial(choice)[1] for observation in evidence))


def neighbours(
    evidence: Sequence[Observation], choice: Choice, fixed: Set[Step[Any]] = frozenset()
) -> Iterator[Choice]:
    """Every choice that differs in the form of one step, other than those that are `fixed`."""
    for step in sorted(_consulted(evidence, choice) - fixed, key=lambda step: (step.name, names(step.conventions))):
        rest = frozenset(convention for convention in choice if convention.step is not step)
        options = (rest, *(rest | {convention} for convention in step.conventions))
        yield from (option for option in options if option != choice and _compatible(option))


def _moves(evidence: Sequence[Observation], choice: Choice) -> Iterator[Choice]:
    """The neighbours, each with the forms of the steps that it brings in, without which it may look no better."""
    familiar = _consulted(evidence, choice)
    for neighbour in neighbours(evidence, choice):
        yield neighbour
        yield from neighbours(evidence, neighbour, familiar)


def _compatible(choice: Choice) -> bool:
    excluded = {name for convention in choice for name in convention.excludes}
    return not any(convention.name in excluded for convention in choice)


def best_choices(evidence: Sequence[Observation], starts: Sequence[Choice], trials: int) -> list[Choice]:
    """Search outward from `starts`, always from the choice that misses least, and return the best found.

    It ends as soon as some choices miss nothing, or when its trials run out.
    """
    size = sum(observation.size for observation in evidence)
    budget = max(_FEWEST_TRIALS, min(trials, _ELEMENT_BUDGET // max(size, 1)))
    scores = {start: missed(evidence, start) for start in starts}
    order = itertools.count()
    # A choice that misses just what others miss waits longer, or idle conventions would use up the trials on a plateau.
    alike = Counter[tuple[int, ...]]()
    frontier = [(0, 0, next(order), start) for start in (*starts, NONE)]
    while frontier and min(scores.values()) > 0 and len(scores) < budget:
        _, depth, _, choice = heapq.heappop(frontier)
        for neighbour in _moves(evidence, choice):
            if neighbour not in scores:
                scores[neighbour] = missed(evidence, neighbour)
                pattern = tuple(observation.trial(neighbour)[0] for observation in evidence)
                alike[pattern] += 1
                heapq.heappush(frontier, (scores[neighbour] * alike[pattern], depth + 1, next(order), neighbour))
    best = min(scores.values())
    return [choice for choice, score in scores.items() if score == best]


def smallest_part(evidence: Sequence[Observation], choice: Choice, reach: Mapping[Convention, int]) -> Choice:
    """The fewest of these conventions that do as well as all of them.

    Of equals, one without a fault, and then with the greater `reach`: a tie rule before the rule for a loop's tail.
    """
    goal = missed(evidence, choice)
    needed = frozenset(member for member in choice if missed(evidence, choice - {member}) > goal)
    optional = sorted(
        choice - needed, key=lambda convention: (convention.fault, -reach.get(convention, 0), convention.name)
    )
    extras = (extra for size in range(len(optional) + 1) for extra in itertools.combinations(optional, size))
    return next(needed.union(extra) for extra in extras if missed(evidence, needed.union(extra)) <= goal)
