"""Searching for the conventions that reproduce what a target computed."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import Any

from qconform.reference.core.arrays import Array
from qconform.reference.core.compare import count_misses
from qconform.reference.core.expected import Outputs
from qconform.reference.core.rules import Convention, RecordingRules, Rules, Step
from qconform.spec.case import Prepared, digest

Choice = frozenset[Convention]
NONE: Choice = frozenset()
Consulted = frozenset[Step[Any]]

#: A search of large tensors gets fewer trials. Counts, not seconds, so that every machine finds the same.
_FEWEST_TRIALS = 150
_ELEMENT_BUDGET = 20_000_000
#: A trial costs as much as so many elements, whatever its size.
OVERHEAD = 5000
#: A quick search looks at so many observations at most, and holds so many of its best against all the others.
_MOST_IN_VIEW, _FINALISTS = 16, 3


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
        self._truth = prepared.truth if self._observed is None else None
        self._trials: dict[Choice, tuple[int, Consulted]] = {}
        #: The misses of each run of the op, by the steps that it consulted and the conventions at those steps.
        self._runs: dict[Consulted, dict[Choice, int]] = {}

    @cached_property
    def digest(self) -> str:
        return digest(self.actual)

    @property
    def truth(self) -> Outputs:
        """The ground truth, which for some ops depends on what the target did at earlier stages."""
        if self._truth is None:  # before Python 3.12, `cached_property` would make every other job wait for this
            self._truth = self.prepared.case.op.expect(self.prepared.arguments, observed=self._observed)
        return self._truth

    def under(self, rules: Rules) -> Outputs:
        """What these rules predict."""
        return self.prepared.case.op.expect(self.prepared.arguments, rules, self._observed)

    def trial(self, choice: Choice) -> tuple[int, Consulted]:
        """How many elements these conventions fail to reproduce, and which steps the op consulted."""
        if choice not in self._trials:
            self._trials[choice] = self._recall(choice) or self._run(choice)
        return self._trials[choice]

    def _recall(self, choice: Choice) -> tuple[int, Consulted] | None:
        """A choice that agrees with an earlier one at every step which that one consulted would run just as it did."""
        for steps, runs in self._runs.items():
            if (missed := runs.get(_at(steps, choice))) is not None:
                return missed, steps
        return None

    def _run(self, choice: Choice) -> tuple[int, Consulted]:
        case, rules = self.prepared.case, RecordingRules(choice)
        candidate = self.under(rules)
        missed, steps = count_misses(candidate, self.truth, self.actual, case.tolerance), frozenset(rules.consulted)
        self._runs.setdefault(steps, {})[_at(steps, choice)] = missed
        return missed, steps


def _at(steps: Consulted, choice: Choice) -> Choice:
    return frozenset([convention for convention in choice if convention.step in steps])


def missed(evidence: Sequence[Observation], choice: Choice) -> int:
    return sum(observation.trial(choice)[0] for observation in evidence)


def within(evidence: Iterable[Observation], choice: Choice, limit: int) -> bool:
    """Whether the choice misses no more than `limit`. It stops at the first observation that decides."""
    return all(total <= limit for total in itertools.accumulate(item.trial(choice)[0] for item in evidence))


def _consulted(evidence: Sequence[Observation], choice: Choice) -> set[Step[Any]]:
    return set[Step[Any]]().union(*(observation.trial(choice)[1] for observation in evidence))


def neighbours(
    evidence: Sequence[Observation], choice: Choice, fixed: Set[Step[Any]] = frozenset(), among: Choice | None = None
) -> Iterator[Choice]:
    """Every choice that differs in the form of one step, other than those that are `fixed`."""
    for step in sorted(_consulted(evidence, choice) - fixed, key=lambda step: (step.name, names(step.conventions))):
        rest = frozenset(convention for convention in choice if convention.step is not step)
        options = (rest, *(rest | {item} for item in step.conventions if among is None or item in among))
        yield from (option for option in options if option != choice and _compatible(option))


def _moves(evidence: Sequence[Observation], choice: Choice, among: Choice | None) -> Iterator[Choice]:
    """The neighbours, each with the forms of the steps that it brings in, without which it may look no better."""
    familiar = _consulted(evidence, choice)
    for neighbour in neighbours(evidence, choice, among=among):
        yield neighbour
        yield from neighbours(evidence, neighbour, familiar, among)


def _compatible(choice: Choice) -> bool:
    excluded = {name for convention in choice for name in convention.excludes}
    return not any(convention.name in excluded for convention in choice)


def best_choices(
    evidence: Sequence[Observation], starts: Sequence[Choice], trials: int, hints: Choice = NONE
) -> list[Choice]:
    """Search outward from `starts`, always from the choice that misses least, and return the best found.

    It ends as soon as some choices miss nothing, or when its trials run out. `hints` only save time: what a short
    search among them finds is kept if it misses nothing, or if no other convention does better.
    """
    if hints:
        found = _best(_scores(evidence, starts, 2 * _FEWEST_TRIALS, hints))
        if not _can_be_bettered(evidence, found[0], trials):
            return found
    return _best(_scores(evidence, starts, trials))


def quick_choices(evidence: Sequence[Observation], trials: int) -> list[Choice]:
    """`best_choices` at a fraction of the cost, which finds what misses nothing but not always what misses least.

    The search looks at a few observations, and takes in another whenever what reproduces those fails on it.
    """
    few: list[Observation] = []
    found = [NONE]
    while wrong := [item for item in evidence if missed([item], found[0])]:
        if len(few) >= _MOST_IN_VIEW or missed(few, found[0]):
            break
        wrong.sort(key=lambda item: -missed([item], found[0]) / (item.size + OVERHEAD))
        few += wrong[:: len(wrong) // 2 + 1]
        tried = _best(_scores(few, found[:1], trials))[:_FINALISTS]
        found = sorted(tried, key=lambda choice: missed(evidence, choice))
    return _best({choice: missed(evidence, choice) for choice in (*found, NONE)})


def _best(scores: Mapping[Choice, int]) -> list[Choice]:
    best = min(scores.values())
    return [choice for choice, score in scores.items() if score == best]


def _can_be_bettered(evidence: Sequence[Observation], choice: Choice, trials: int) -> bool:
    """A better choice must do better where this one misses, so the search looks only there."""
    goal = missed(evidence, choice)
    troubled = [observation for observation in evidence if missed([observation], choice)]
    scores = _scores(troubled, [choice], _affordable(evidence, trials)) if goal else {}
    cut_short = 0 in scores.values()
    return cut_short or any(within(evidence, other, goal - 1) for other, score in scores.items() if score < goal)


def _affordable(evidence: Sequence[Observation], trials: int) -> int:
    size = sum(observation.size for observation in evidence)
    return max(_FEWEST_TRIALS, min(trials, _ELEMENT_BUDGET // max(size, 1)))


def _scores(
    evidence: Sequence[Observation], starts: Sequence[Choice], trials: int, among: Choice | None = None
) -> dict[Choice, int]:
    """The misses of every choice that a best-first search tries."""
    budget = _affordable(evidence, trials)
    scores = {start: missed(evidence, start) for start in starts}
    order = itertools.count()
    # A choice that misses just what others miss waits longer, or idle conventions would use up the trials on a plateau.
    alike = Counter[tuple[int, ...]]()
    frontier = [(0, 0, next(order), start) for start in (*starts, NONE)]
    while frontier and min(scores.values()) > 0 and len(scores) < budget:
        _, depth, _, choice = heapq.heappop(frontier)
        for neighbour in _moves(evidence, choice, among):
            if neighbour not in scores:
                pattern = tuple(observation.trial(neighbour)[0] for observation in evidence)
                scores[neighbour] = sum(pattern)
                alike[pattern] += 1
                heapq.heappush(frontier, (scores[neighbour] * alike[pattern], depth + 1, next(order), neighbour))
    return scores


def replacements(evidence: Sequence[Observation], choice: Choice, member: Convention) -> Iterator[Choice]:
    """The neighbours of the choice without this member that do as well as the choice."""
    goal, rest = missed(evidence, choice), choice - {member}
    # Most fail on the smallest observation that needs the member.
    telling = sorted(evidence, key=lambda item: (item.trial(rest)[0] <= item.trial(choice)[0] + goal, item.size))
    return (other for other in neighbours(evidence, rest) if within(telling, other, goal))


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
