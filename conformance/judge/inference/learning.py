"""Learning the few arithmetics that together reproduce some observations. An API may have several kernels."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from qconform.judge.inference.fitting import Fitter
from qconform.judge.inference.mending import is_far, mended
from qconform.judge.inference.samples import Sample, samples
from qconform.judge.inference.symbols import Candidate
from qconform.judge.search import NONE, OVERHEAD, Choice, Observation, missed, within
from qconform.reference.conventions.codes.rounding import half_up, tie_rule
from qconform.reference.core.rules import CONVENTIONS
from qconform.reference.families.formulas import POINTS
from qconform.reference.families.sites import SITES

_MOST_KERNELS, _MOST_FAILURES, _MOST_MENDED = 8, 3, 2
#: The weight of an observation that the ground truth reproduces, and of one that only decides between equals.
_EXACT, _ASIDE = 0.3, 0.01
_ARITHMETIC = {tie_rule, half_up, *(site.step for site in SITES.values() if site.name != "dequantize")}


def structure_of(choice: Choice) -> Choice:
    """What a formula is fitted on top of."""
    return frozenset(member for member in choice if member.step not in _ARITHMETIC)


def by_listed_names(choice: Choice) -> Choice:
    """With the listed conventions in place of a formula that is a named point of its family."""
    return frozenset(CONVENTIONS[name] for member in choice for name in POINTS.get(member.name, [member.name]))


class Cover(NamedTuple):
    #: Each reproduces an observation that those before it do not.
    sound: list[Choice]
    #: These only come near.
    near: list[Choice]


class Learner:
    def __init__(self, observations: Sequence[Observation], first: Sequence[Candidate] = ()) -> None:
        """The formulas in `first` are tried before the others, and so win among equals."""
        self.observations, self._first = observations, first
        self._fitters: dict[Choice, dict[str, tuple[Fitter, list[Observation]]]] = {}

    def shortlist(self) -> list[tuple[str, Candidate]]:
        """The formulas that did well, with the kind of each."""
        fitters = (item for by_kind in self._fitters.values() for item in by_kind.items())
        return list(dict.fromkeys((kind, item) for kind, (fitter, _) in fitters for item in fitter.shortlist))

    def cover(
        self, predicts: Callable[[Observation, Choice], bool], alone: Callable[[Observation, Choice], Choice]
    ) -> Cover:
        """`predicts` says whether what reproduces an observation holds for others like it.

        What is fitted to all may be a compromise between kernels. `alone` then fits one observation and its like.
        """
        left = [item for item in self.observations if missed([item], NONE)]
        found, together = Cover([], []), True
        while left and len(found.sound) < _MOST_KERNELS and len(found.near) < _MOST_FAILURES:
            start, focus = structure_of([*found.sound, *found.near, NONE][0]), _most_telling(left, NONE)
            if together:
                exact = [] if found.sound else [item for item in self.observations if item not in left]
                choice = self.fit(dict.fromkeys(exact, _EXACT) | dict.fromkeys(left, 1.0), start)
            else:
                choice = alone(focus, start)
            reproduced = [item for item in left if not missed([item], choice)]
            if any(predicts(item, choice) for item in reproduced[:: len(reproduced) // 2 + 1]):
                found.sound.append(choice)
                left = [item for item in left if missed([item], choice)]
            else:
                found.near.append(choice)
                left, together = [item for item in left if together or item is not focus], False
        return found

    def fit(self, wanted: dict[Observation, float], start: Choice) -> Choice:
        """The conventions that best reproduce the observations, each with its weight."""
        goal, choice, tried = list(wanted), start, set[Observation]()
        far = [item for item in goal if missed([item], choice) and is_far(item, choice)]
        if far:
            choice = mended(goal, _most_telling(far, choice), choice)
        choice = self._with_formula(wanted, choice)
        for _ in range(_MOST_MENDED):
            if not (wrong := [item for item in goal if missed([item], choice) and item not in tried]):
                break
            tried.add(focus := _most_telling(wrong, choice))
            better = mended(goal, focus, choice)
            if better == choice:
                break
            same = structure_of(better) == structure_of(choice) or not missed(goal, better)
            choice = better if same else self._with_formula(wanted, better)
        return self._simplified(choice)

    def _with_formula(self, wanted: dict[Observation, float], choice: Choice) -> Choice:
        structure, goal = structure_of(choice), list(wanted)
        if not missed(goal, choice) or not (fitters := self._fitters_for(structure)):
            return choice
        demand = {kind: sum(wanted.get(item, 0) for item in owners) for kind, (_, owners) in fitters.items()}
        fitter, owners = fitters[max(demand, key=demand.__getitem__)]
        weights = np.array([wanted.get(item, _ASIDE) for item in owners])
        fitted = structure | fitter.fit(weights, self._first)
        return min((choice, fitted), key=lambda option: sum(np.log1p(missed([item], option)) for item in goal))

    def _fitters_for(self, structure: Choice) -> dict[str, tuple[Fitter, list[Observation]]]:
        if structure not in self._fitters:
            by_kind: dict[str, list[tuple[Sample, Observation]]] = defaultdict(list)
            for observation in self.observations:
                for sample in samples(observation, structure):
                    by_kind[sample.visit.kind] += [(sample, observation)] * bool(sample.places.size)
            self._fitters[structure] = {
                kind: (Fitter([sample for sample, _ in pairs]), [owner for _, owner in pairs])
                for kind, pairs in by_kind.items()
                if pairs
            }
        return self._fitters[structure]

    def _simplified(self, choice: Choice) -> Choice:
        """Without what is idle, and with its listed names in place of a formula that has some."""
        reproduced = [item for item in self.observations if not missed([item], choice)] or self.observations
        limit = missed(reproduced, choice)
        for member in sorted(choice, key=lambda member: member.name):
            rest = choice - {member}
            listed = by_listed_names(choice)
            choice = next((option for option in (rest, listed) if within(reproduced, option, limit)), choice)
        return choice


def _most_telling(observations: Sequence[Observation], choice: Choice) -> Observation:
    """The one with the most misses for what it costs to try."""
    return max(observations, key=lambda item: missed([item], choice) / (item.size + OVERHEAD))
