"""The elements of an observation that tell formulas apart, with the variables that a formula needs for each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qconform.judge.inference.symbols import EXACT
from qconform.judge.search import NONE, Choice, Observation
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected
from qconform.reference.core.rules import Rules
from qconform.reference.families.sites import SITES, Problem, Site
from qconform.reference.numerics.expressions import Evaluator
from qconform.spec.case import Prepared

#: So many misses fit in a byte.
LARGEST_SAMPLE = 250
#: A code further from its exact value than so many steps, and this share of it, is no matter of arithmetic.
_FAR = 3, 2.0**-5
#: Values nearer to a tie count as equally near.
_NEAR = 1e-4
_MOST_TERMS = 300
#: Its multiples spread evenly, so ordering by their fractions takes elements from all over a tensor.
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class Visit:
    """One pass of an op through a site."""

    site: Site
    problem: Problem
    #: What the definition gives there.
    codes: Array

    @property
    def kind(self) -> str:
        return self.site.name + " with a float bias" * ("fbias" in self.problem.values)

    @cached_property
    def steps(self) -> Array:
        """What the definition rounds, flat."""
        with np.errstate(all="ignore"):
            return np.broadcast_to(Evaluator(self.problem.values)(EXACT[self.kind]), self.problem.shape).ravel()

    def flat(self, name: str) -> Array:
        return np.broadcast_to(self.problem.values[name], self.problem.shape).ravel()

    @cached_property
    def unclamped(self) -> Array:
        """Mark the elements on which no clamp acts, however they are rounded."""
        with np.errstate(all="ignore"):
            below = np.floor(self.steps) + self.flat("zy")
            kept = self.problem.finish(below.reshape(self.problem.shape)).ravel() == below
        return np.asarray(kept & (below >= self.flat("qmin")) & (below < self.flat("qmax")))


def visits(prepared: Prepared, structure: Choice, numbered: bool = False) -> tuple[list[Visit], Expected | None]:
    """The op's passes through the sites that round, and its `y`. If `numbered`, each pass yields its own number."""
    found: list[Visit] = []

    def tap(site: Site) -> Any:
        def form(*arguments: Any) -> Array:
            problem = site.problem(*arguments)
            codes = np.full(problem.shape, f32(len(found))) if numbered else site.step.standard(*arguments)
            found.append(Visit(site, problem, codes))
            return codes

        return form

    rules = Rules(structure)
    for site in SITES.values():
        rules = rules.but(site.step, tap(site)) if site.name in EXACT else rules
    return found, prepared.case.op.expect(prepared.arguments, rules).get("y")


def has_site(observation: Observation) -> bool:
    """Whether its `y` is rounded where a formula can stand in."""
    return bool(samples(observation, NONE))


@dataclass(frozen=True, eq=False)
class Sample:
    """Elements of one visit, the most telling first."""

    visit: Visit
    places: Array
    #: The target's codes there.
    codes: Array

    def pick(self, values: Array) -> Array:
        shape = self.visit.problem.shape
        return np.asarray(np.broadcast_to(values, shape or (1,)).flat[self.places])

    @cached_property
    def values(self) -> dict[str, Array]:
        problem = self.visit.problem
        return {name: f64(self.pick(values)) for name, values in (problem.values | problem.places()).items()}

    @cached_property
    def terms(self) -> dict[bool, Array] | None:
        """By the order of the sum, [term, x or w, element]."""
        terms = self.visit.problem.terms
        if terms is None or self.visit.problem.term_count > _MOST_TERMS:
            return None
        return {
            order: f64([[self.pick(term[name]) for name in "xw"] for term in terms(order)]) for order in (True, False)
        }


def samples(observation: Observation, structure: Choice) -> list[Sample]:
    """None unless each element of `y` comes straight from a site, as those of a concatenation do from several."""
    op, actual = observation.prepared.case.op, observation.actual.get("y")
    if op.observes or actual is None or not actual.size:
        return []
    found, due = visits(observation.prepared, structure)
    if due is None or due.value.shape != actual.shape or due.one_step is None:
        return []
    if sum(visit.codes.size for visit in found) != actual.size or len({visit.kind for visit in found}) != 1:
        return []
    numbers = visits(observation.prepared, structure, numbered=True)[1] if len(found) > 1 else None
    with np.errstate(all="ignore"):
        errors = np.rint((f64(actual) - f64(due.value)) / due.one_step)
    parts = [errors.ravel()] if numbers is None else [errors[numbers.value == place] for place in range(len(found))]
    return [_sample(visit, part) for visit, part in zip(found, parts, strict=True) if part.size == visit.codes.size]


def _sample(visit: Visit, errors: Array) -> Sample:
    """Those that differ take turns with those nearest to where a rounding changes its result."""
    codes, steps = np.clip(np.ravel(visit.codes), visit.flat("qmin"), visit.flat("qmax")) + errors, visit.steps
    with np.errstate(all="ignore"):
        usable = visit.unclamped & (np.abs(codes - visit.flat("zy") - steps) <= _FAR[0] + _FAR[1] * np.abs(steps))
    shuffled = np.flatnonzero(usable)
    shuffled = shuffled[np.argsort(shuffled * _GOLDEN % 1)]
    wrong, right = shuffled[errors[shuffled] != 0], shuffled[errors[shuffled] == 0]
    gap = np.abs(steps[right] % 1 - 0.5)
    if 4 * wrong.size > shuffled.size:  # it may be a truncation
        gap = np.minimum(gap, 0.5 - gap)
    right = right[np.argsort(np.maximum(gap, _NEAR), kind="stable")]
    wrong, right = wrong[:LARGEST_SAMPLE], right[:LARGEST_SAMPLE]
    turns = np.argsort(np.concatenate([np.arange(wrong.size), np.arange(right.size)]), kind="stable")
    places = np.concatenate([wrong, right])[turns][:LARGEST_SAMPLE]
    return Sample(visit, places, codes[places])


def joined(parts: Sequence[Sample], size: int) -> tuple[dict[str, Array], Any]:
    """The values of the first `size` elements of each, and their terms, where a shorter sum ends in zeros."""
    values = {name: np.concatenate([part.values[name][:size] for part in parts]) for name in parts[0].values}
    if not all(part.visit.problem.terms and part.terms for part in parts):
        return values, None

    def terms(order: bool) -> Iterator[Mapping[str, Array]]:
        own = [part.terms[order][..., :size] for part in parts if part.terms]
        longest = max(map(len, own))
        padded = np.concatenate([np.pad(item, [(0, longest - len(item)), (0, 0), (0, 0)]) for item in own], axis=-1)
        return ({"x": x, "w": w} for x, w in padded)

    return values, terms
