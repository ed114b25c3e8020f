"""Scoring thousands of formulas on samples, each under every rounding rule at once."""

from collections.abc import Sequence

import numpy as np

from qconform.judge.inference.samples import Sample, joined
from qconform.judge.inference.symbols import Candidate
from qconform.reference.core.arrays import Array, f64
from qconform.reference.numerics.expressions import SUMS, Evaluator, Expression, words
from qconform.reference.numerics.integers import ROUNDINGS

RULES = list(ROUNDINGS)
#: Every rule treats alike all values between two neighbouring halves, so quarters stand for them. A value more than
#: four quarters from a code is never rounded to it.
_QUARTERS = np.arange(-5, 6)
_BYTES = 16


class Table:
    """For each candidate, how many elements of each sample it misses under each rule."""

    def __init__(self, samples: Sequence[Sample], size: int, among: Array | None = None) -> None:
        """It takes the first `size` elements of each sample, and counts those that `among` marks."""
        self.samples, self.size = samples, size
        self.values, terms = joined(samples, size)
        self._has_terms, self._evaluate = terms is not None, Evaluator(self.values, terms)
        self._codes = np.concatenate([sample.codes[:size] for sample in samples])
        #: The sample that each element belongs to.
        self.owners = np.repeat(np.arange(len(samples)), [len(sample.codes[:size]) for sample in samples])
        self._starts = np.searchsorted(self.owners, np.arange(len(samples)))
        self._among = np.ones(self._codes.size, bool) if among is None else among
        self._rows = np.arange(self._codes.size) * _QUARTERS.size - _QUARTERS[0]
        self._outcomes: dict[Expression, tuple[Array, Array]] = {}
        self._misses: dict[Candidate, Array] = {}

    def takes(self, candidate: Candidate) -> bool:
        return self._has_terms or SUMS.keys().isdisjoint(words(candidate.steps))

    def misses(self, candidates: Sequence[Candidate]) -> Array:
        """[candidate, sample, rule]."""
        with np.errstate(all="ignore"):
            for candidate in candidates:
                if candidate not in self._misses:
                    self._misses[candidate] = np.add.reduceat(self._packed(candidate), self._starts)
        return np.stack([self._misses[candidate] for candidate in candidates]).view(np.uint8)[..., : len(RULES)]

    def missed(self, candidate: Candidate, rule: str) -> Array:
        """Mark the elements."""
        with np.errstate(all="ignore"):
            return np.asarray(self._packed(candidate).view(np.uint8)[:, RULES.index(rule)] > 0)

    def _packed(self, candidate: Candidate) -> Array:
        """For each element, one byte a rule, in words that add up without a carry."""
        due, outcomes = self._outcomes.get(candidate.after) or self._outcomes_of(candidate.after)
        halves = self._evaluate(candidate.steps) * 2
        quarters = np.fmin(np.fmax(np.floor(halves) + np.ceil(halves) - due, _QUARTERS[0]), _QUARTERS[-1])
        return np.asarray(outcomes.take(self._rows + quarters.astype(np.intp), axis=0))

    def _outcomes_of(self, after: Expression) -> tuple[Array, Array]:
        """The integer that each element must round to, in quarters, and the rules that miss it from each quarter."""
        due = f64(self._codes - self._evaluate(after))
        distinct, which = np.unique(due, return_inverse=True)
        wrong = np.zeros((distinct.size, _QUARTERS.size, _BYTES), np.uint8)
        for place, (rounding, _) in enumerate(ROUNDINGS.values()):
            wrong[..., place] = rounding(distinct[:, None] + _QUARTERS / 4) != distinct[:, None]
        outcomes = wrong.view(np.uint64)[which]
        outcomes[~self._among] = 0
        self._outcomes[after] = 4 * due, outcomes.reshape(-1, _BYTES // 8)
        return self._outcomes[after]
