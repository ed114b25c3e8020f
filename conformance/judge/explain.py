"""Naming the cause of a difference, with the target's other cases as evidence.

A small case fits many explanations. So the target's dialect is learned first, from the probe cases of the
same op and native API, and each case is explained from there. A case therefore gets the same explanation
whatever else was selected, in whatever order and process.

A fault that no convention describes still looks like one on some small case. So a fit is named only if the probes
bear it out, or if the case is too rich to fit by chance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qconform.judge.gross import is_gross
from qconform.judge.inference.samples import has_site
from qconform.judge.search import (
    NONE,
    Choice,
    Observation,
    best_choices,
    is_faulty,
    missed,
    names,
    quick_choices,
    replacements,
    smallest_part,
    within,
)
from qconform.reference.core.compare import misses
from qconform.reference.core.rules import Convention

_TRIALS_FOR_A_DIALECT = 1500
_TRIALS_FOR_A_GLANCE = 500
_TRIALS_FOR_A_CASE = 400

#: A glance that leaves no more than this share of the probes' differences is worth a long search.
_PROMISING = 1 / 2
#: A dialect that leaves more than this share of the probes' differences only approximates something else.
_MOST_RESIDUE = 1 / 5
#: Of the probes that a convention changes, this share must be reproduced in full before it is named.
_FEWEST_CONFIRMING = 3 / 4
#: A fit of so many different wrong values stands against the probes: this case has reached another kernel.
_BEYOND_CHANCE = 16


@dataclass(frozen=True)
class Explanation:
    conventions: Choice
    #: Other explanations that the evidence supports equally.
    alternatives: list[Choice]
    #: It reproduces this case, but the same API computes otherwise on the probes.
    contradicted: bool
    #: Its conventions are legitimate, but do more to this case than rounding can. So do the alternatives'.
    gross: bool
    #: Its conventions, with those of the same API that this case does not need.
    whole: Choice


def _rank(choice: Choice) -> tuple[bool, int, list[str]]:
    return is_faulty(choice), len(choice), names(choice)


def _search(probes: Sequence[Observation], hints: Choice) -> list[Choice]:
    """The long search is for a target that listed conventions nearly fit, and that no formula can stand in for."""
    if not hints:
        found = quick_choices(probes, _TRIALS_FOR_A_GLANCE)
        residue = missed(probes, found[0])
        if not residue or residue > _PROMISING * missed(probes, NONE) or any(map(has_site, probes)):
            return found
    return best_choices(probes, [NONE], _TRIALS_FOR_A_DIALECT, hints)


class Dialect:
    """The smallest sets of conventions that best reproduce a target's answers to the probes."""

    def __init__(self, probes: Sequence[Observation] = (), hints: Choice = NONE) -> None:
        self.probes, self._hints = probes, hints
        best = min(_search(probes, hints), key=_rank)
        self.best = smallest_part(probes, best, {})
        #: The elements of the probes that no choice reproduced.
        self.residue = missed(probes, self.best)
        self._reach = {member: missed(probes, self.best - {member}) for member in self.best}

    @cached_property
    def choices(self) -> list[Choice]:
        """`best`, and those that do as well."""
        probes, found = self.probes, self.best
        equals = {found} | {swap for member in found for swap in replacements(probes, found, member)}
        least = min(map(_rank, equals))[:2]
        return sorted((choice for choice in equals if _rank(choice)[:2] == least), key=_rank)

    def explain(self, observation: Observation) -> Explanation | None:
        """The smallest set of conventions that reproduces every element, or None if the evidence supports none."""
        if self.residue > _MOST_RESIDUE * missed(self.probes, NONE):
            return None
        case = [observation]
        # A model has layers that its small probe lacks, and is too large for many trials.
        hints = self._hints if observation.prepared.case.op.staged else NONE
        nearest = best_choices(case, self.choices, _TRIALS_FOR_A_CASE, hints)
        fits = [choice for choice in nearest if missed(case, choice) == 0]
        consistent = [choice for choice in fits if within(self.probes, choice, self.residue)]
        if consistent:
            needs = {choice: smallest_part(case, choice, self._reach) for choice in consistent}
            found = {
                part: choice for choice, part in needs.items() if all(self._confirm(item, choice) for item in part)
            }
        elif fits and _distinct_wrong_values(observation) >= _BEYOND_CHANCE:
            found = {smallest_part(case, choice, self._reach): choice for choice in fits}
        else:
            return None
        if not found:
            return None
        best, *others = sorted(found, key=_rank)
        equals = [part for part in others if _rank(part)[:2] == _rank(best)[:2]]
        gross = all(is_gross(observation, part) for part in (best, *equals))
        return Explanation(best, equals, not consistent, gross, found[best])

    def _confirm(self, convention: Convention, choice: Choice) -> bool:
        """Whether the convention completes the probes that it changes, and does not just bring them nearer."""
        if not self.residue:
            return True
        trials = [(missed([probe], choice), missed([probe], choice - {convention})) for probe in self.probes]
        left = [with_it for with_it, without in trials if with_it != without]
        return left.count(0) >= _FEWEST_CONFIRMING * len(left)


def _distinct_wrong_values(observation: Observation) -> int:
    truth, tolerance = observation.truth, observation.prepared.case.tolerance
    return sum(
        np.unique(values[misses(truth[name], values, tolerance, truth[name].unjudged)]).size
        for name, values in observation.actual.items()
        if values.shape == truth[name].value.shape
    )
