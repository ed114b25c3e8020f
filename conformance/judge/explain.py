"""Naming the cause of a difference, with the target's other cases as evidence.

A small case fits many explanations. So the target's dialect is learned first, from the probe cases of the
same op and native API, and each case is explained from there. A case therefore gets the same explanation
whatever else was selected, in whatever order and process.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from qconform.judge.search import (
    NONE,
    Choice,
    Observation,
    best_choices,
    is_faulty,
    missed,
    names,
    neighbours,
    smallest_part,
)

_TRIALS_FOR_A_DIALECT = 1500
_TRIALS_FOR_A_CASE = 400


@dataclass(frozen=True)
class Explanation:
    conventions: Choice
    #: Other explanations that the evidence supports equally.
    alternatives: list[Choice]
    #: It reproduces this case, but the same API computes otherwise on the probes.
    contradicted: bool


def _rank(choice: Choice) -> tuple[bool, int, list[str]]:
    return is_faulty(choice), len(choice), names(choice)


class Dialect:
    """The smallest sets of conventions that best reproduce a target's answers to the probes."""

    def __init__(self, probes: Sequence[Observation] = (), suspects: Choice = NONE) -> None:
        self.probes = probes
        best = min(best_choices(probes, [NONE], _TRIALS_FOR_A_DIALECT, suspects), key=_rank)
        found = smallest_part(probes, best, {})
        #: The elements of the probes that no choice reproduced.
        self.residue = missed(probes, found)
        self._reach = {member: missed(probes, found - {member}) for member in found}
        swaps = {swap for member in found for swap in neighbours(probes, found - {member})}
        rivals = {found} | {swap for swap in swaps if self._agrees(swap)}
        least = min(map(_rank, rivals))[:2]
        self.choices = sorted((choice for choice in rivals if _rank(choice)[:2] == least), key=_rank)

    def _agrees(self, choice: Choice) -> bool:
        left = self.residue
        for probe in self.probes:  # most choices fail on the first
            left -= missed([probe], choice)
            if left < 0:
                return False
        return True

    def explain(self, observation: Observation) -> Explanation | None:
        """The smallest set of conventions that reproduces every element, or None if none was found."""
        case = [observation]
        fits = [choice for choice in best_choices(case, self.choices, _TRIALS_FOR_A_CASE) if missed(case, choice) == 0]
        if not fits:
            return None
        consistent = [choice for choice in fits if self._agrees(choice)]
        parts = sorted({smallest_part(case, choice, self._reach) for choice in consistent or fits}, key=_rank)
        equals = [part for part in parts[1:] if _rank(part)[:2] == _rank(parts[0])[:2]]
        return Explanation(parts[0], equals, contradicted=not consistent)
