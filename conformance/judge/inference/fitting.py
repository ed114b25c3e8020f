"""Finding the formula, the rounding rule and the loop's tail that best reproduce some samples."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qconform.judge.inference.fixed import in_integers
from qconform.judge.inference.floats import in_floats, with_float_sums
from qconform.judge.inference.rewrites import neighbours
from qconform.judge.inference.samples import LARGEST_SAMPLE, Sample
from qconform.judge.inference.symbols import EXACT, Candidate, Family, zy
from qconform.judge.inference.table import RULES, Table
from qconform.judge.search import Choice
from qconform.reference.core.arrays import Array
from qconform.reference.core.rules import CONVENTIONS
from qconform.reference.families.bugs import ROUNDING_NAMES
from qconform.reference.families.formulas import POINTS, expression_of, formula
from qconform.reference.families.sites import LOOPS
from qconform.reference.families.widths import LANES
from qconform.reference.numerics.expressions import FUNCTIONS, ZERO, Expression, call

#: Every formula is scored on about so many elements, and the best on all that the samples have.
_FIRST_ELEMENTS = 1500
_SHORTLIST = 40
#: The neighbours of so many of the best formulas are tried, so many times over.
_BEAM, _DEPTH = 4, 4
#: A family is searched from so many of the pairs of so many values, in so many sweeps over its axes.
_STARTS, _USUAL, _SWEEPS = 2, 14, 3
#: A sample with this weight or more must be reproduced before the search may stop.
WANTED = 0.25
#: The misses lie in a loop's tail, or outside it, if there are so many and the other part is of this share or more.
_FEWEST_IN_A_TAIL, _SMALLEST_PART = 4, 0.1
#: The loss grows ever more slowly with the misses, so that to reproduce one sample is worth more than to approach two.
_LOSS = np.log1p(4 * np.arange(256, dtype=np.float32))


@dataclass(frozen=True)
class Fit:
    candidate: Candidate
    rule: str


class _Search:
    """The losses of the formulas tried so far, under one weighting of the samples."""

    def __init__(self, table: Table, weights: Array) -> None:
        self._table, self._weights = table, weights
        self._losses: dict[Candidate, tuple[float, int]] = {}

    def rank(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """The best first, and of equals the one that is given first."""
        given = [candidate for candidate in dict.fromkeys(candidates) if self._table.takes(candidate)]
        if new := [candidate for candidate in given if candidate not in self._losses]:
            losses = np.einsum("csr,s->cr", _LOSS[self._table.misses(new)], self._weights).round(6)
            self._losses.update(
                zip(new, zip(losses.min(1).tolist(), losses.argmin(1).tolist(), strict=True), strict=True)
            )
        return sorted(given, key=lambda candidate: self._losses[candidate][0])

    def leaders(self, count: int) -> list[Candidate]:
        return self.rank(self._losses)[:count]

    def best(self) -> Fit:
        leader = min(self._losses, key=lambda candidate: self._losses[candidate][0])
        return Fit(leader, RULES[self._losses[leader][1]])

    def is_done(self) -> bool:
        fit = self.best()
        return not self._table.misses([fit.candidate])[0, self._weights >= WANTED, RULES.index(fit.rule)].any()

    def starts(self, family: Family) -> list[tuple[Any, ...]]:
        """The best pairs of usual values on the first two axes, since neither shows well while the other is far off."""
        rest = [axis[0] for axis in family.axes[2:]]
        pairs = itertools.product(*(axis[:_USUAL] for axis in family.axes[:2]))
        points = {family.build(*pair, *rest): (*pair, *rest) for pair in pairs}
        return [points[candidate] for candidate in self.rank(points)[:_STARTS]]

    def descend(self, family: Family, start: tuple[Any, ...]) -> None:
        """Take the best value on each axis in turn."""
        point = start
        for _ in range(_SWEEPS):
            before = point
            for place, axis in enumerate(family.axes):
                others = ((*point[:place], value, *point[place + 1 :]) for value in axis)
                line: dict[Candidate, tuple[Any, ...]] = {}
                for other in others:
                    line.setdefault(family.build(*other), other)
                point = line[self.rank(line)[0]]
            if point == before:
                return

    def explore(self) -> None:
        """Rewrite the best formulas, for as long as that finds a better one."""
        expanded: set[Candidate] = set()
        for _ in range(_DEPTH):
            before = self.best()
            beam = [candidate for candidate in self.leaders(_BEAM * _DEPTH) if candidate not in expanded][:_BEAM]
            expanded.update(beam)
            self.rank(other for candidate in beam for other in neighbours(candidate))
            if self.is_done() or self.best() == before:
                return


@functools.cache
def _usual(kind: str) -> list[Candidate]:
    """The definition, and the formulas that have names."""
    found = [Candidate(EXACT[kind], zy)]
    for name in POINTS:
        if name.startswith(f"{kind}:") and (point := expression_of(name)):
            rounded, after = point.parts if point.head == "+" else (point, ZERO)
            found.append(Candidate(rounded.parts[0], after))
    return found


class Fitter:
    """Fits samples of one kind. It keeps its scores, so another weighting of the same samples costs little."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples, self._kind = samples, samples[0].visit.kind
        self._coarse = Table(samples, min(max(_FIRST_ELEMENTS // len(samples), 16), LARGEST_SAMPLE))
        self._fine = Table(samples, LARGEST_SAMPLE)
        #: The formulas that did well, which a search on other samples may try first.
        self.shortlist: list[Candidate] = []

    def fit(self, weights: Array, first: Sequence[Candidate] = ()) -> Choice:
        """The conventions that do best. Of equals, those in `first` win."""
        body = self._best(self._coarse, self._fine, weights, first)
        expression = body.candidate.rounded()
        if split := self._split(body, weights):
            condition, missing, misses_in_tail = split
            table = Table(self.samples, LARGEST_SAMPLE, missing)
            other = self._best(table, table, weights, [body.candidate, *self.shortlist])
            if 4 * np.sum(table.missed(other.candidate, other.rule)) <= np.sum(table.missed(body.candidate, body.rule)):
                body, tail = (body, other) if misses_in_tail else (other, body)
                expression = call("where", condition, tail.candidate.rounded(tail.rule), body.candidate.rounded())
        rounding = [CONVENTIONS[ROUNDING_NAMES[body.rule]]] if body.rule in ROUNDING_NAMES else []
        return frozenset([formula(self.samples[0].visit.site, expression), *rounding])

    def _best(self, coarse: Table, fine: Table, weights: Array, first: Sequence[Candidate]) -> Fit:
        wide, close = _Search(coarse, weights), _Search(fine, weights)
        close.rank(wide.rank([*_usual(self._kind)[:1], *first, *_usual(self._kind)]))
        if not close.is_done():
            wide.rank(in_floats(self._kind))
            close.rank(wide.leaders(_SHORTLIST))
        for family in in_integers(self._kind):
            for start in wide.starts(family) if not close.is_done() else ():
                if not close.is_done():
                    (close if wide.is_done() else wide).descend(family, start)
                    close.rank(wide.leaders(_SHORTLIST))
        if not close.is_done():
            close.rank(wide.rank(with_float_sums(self._kind))[:_BEAM])
        if not close.is_done():
            close.explore()
        self.shortlist = list(dict.fromkeys([*self.shortlist, *close.leaders(_SHORTLIST)]))
        return close.best()

    def _split(self, fit: Fit, weights: Array) -> tuple[Expression, Array, bool] | None:
        """A loop's tail that holds all the misses or none, the part that has them, and whether that is the tail."""
        counted = weights[self._fine.owners] >= WANTED
        missed = self._fine.missed(fit.candidate, fit.rule) & counted
        if missed.sum() < _FEWEST_IN_A_TAIL:
            return None
        values, splits = self._fine.values, []
        for place, length in LOOPS.items():
            for width in LANES:
                tail = FUNCTIONS["tail"][0](values[place], values[length], width)
                for part, is_tail in ((tail, True), (~tail, False)):
                    if not missed[~part].any() and np.mean(~part[counted]) >= _SMALLEST_PART:
                        splits.append((call("tail", call(place), call(length), width), part, is_tail))
        return min(splits, key=lambda split: int(split[1][counted].sum()), default=None)
