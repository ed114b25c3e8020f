"""Explaining a case by arithmetic that was fitted to the target, and that fresh inputs then bear out."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from qconform.judge.inference.fresh import Recipe, variants
from qconform.judge.inference.learning import Learner, structure_of
from qconform.judge.inference.mending import mended
from qconform.judge.inference.samples import visits
from qconform.judge.search import NONE, Choice, Observation, missed, within
from qconform.reference.core.arrays import Array
from qconform.reference.core.rules import Convention
from qconform.spec.case import Prepared

#: Runs inputs of the judge's own making on the target. None if it declines them, or answers by another API.
Ask = Callable[[Prepared], dict[str, Array] | None]

#: With a simple ratio many values are ties, and each goes the way that the multiplier errs.
_FRACTIONS = (3, 8), (3, 10), (5, 14), (5, 18), (7, 22), (3, 26), (1, 10), (1, 12), (1, 18), (1, 22), (1, 26), (1, 30)
#: What is made of the probes, to be fitted. Other scales show a multiplier's width, and many channels a vector's.
_TO_LEARN = [
    *(Recipe(f"drawn {number}", 0, wide=number > 1) for number in range(4)),
    *(Recipe(f"{top}/{bottom}", top / bottom, wide=top > 1) for top, bottom in _FRACTIONS),
]
#: What is made of a case, to be fitted.
_TO_FIT = [
    Recipe("alike"),
    Recipe("binary", 1 / 4),
    Recipe("sixths", 1 / 6),
    Recipe("tenths", 1 / 10),
    Recipe("drawn", 0),
]
#: What is only ever predicted: a case with other inputs, and with other scales too.
_SAME_PARAMS = Recipe("fresh")
_OTHER_SCALES = [Recipe("fresh fourteenths", 1 / 14), Recipe("fresh eighths", 1 / 8), Recipe("fresh drawn", 0)]
#: Each convention must be needed for so many fresh elements.
_FEWEST_FRESH = 8
#: So many probes are drawn anew to find them, at most.
_MOST_REDRAWN = 4
#: A fault must mend this share of the probes that it changes.
_FEWEST_CONFIRMING = 3 / 4
#: Where the probes cannot be drawn anew, one in so many is kept from the fit.
_HELD_OUT = 3


class Inference:
    """What one API of a target does in one op. An answer depends on its case alone, never on those before it."""

    def __init__(self, probes: Sequence[Observation], ask: Ask | None) -> None:
        self._ask = ask
        self._held_out = [] if ask else list(probes[1::_HELD_OUT])
        self._given = [probe for probe in probes if probe not in self._held_out]
        self._fresh: dict[tuple[Observation, Recipe], Observation | None] = {}

    @cached_property
    def probes(self) -> list[Observation]:
        """Those that the target answered, and more in their image."""
        typical = [probe for probe in self._given if _has_site(probe)]
        typical = [probe for probe in typical if "bias" in probe.prepared.inputs] or typical
        templates = (typical[number * 5 % len(typical)] for number in range(len(_TO_LEARN))) if typical else ()
        return [*self._given, *filter(None, map(self._variant, templates, _TO_LEARN))]

    @cached_property
    def _learner(self) -> Learner:
        return Learner(self.probes)

    @cached_property
    def learned(self) -> list[Choice]:
        return self._learner.cover()

    @cached_property
    def _is_within_reach(self) -> bool:
        """Whether the families have most of what the probes show. If not, a wide search for each case would be vain."""
        differing = [probe for probe in self.probes if missed([probe], NONE)]
        left = [probe for probe in differing if all(missed([probe], choice) for choice in self.learned)]
        return 2 * len(left) <= len(differing)

    def forget(self, case: Observation) -> None:
        if case not in self._given:
            self._fresh = {key: value for key, value in self._fresh.items() if key[0] is not case}

    def fit(self, case: Observation, listed: Choice) -> tuple[Choice, bool]:
        """The arithmetic that comes nearest, and whether it explains the case. `listed` is the best of the listed."""
        nearest = NONE
        for choice in self._attempts(case, listed):
            if missed([case], choice) < missed([case], nearest):
                nearest = choice
            if not missed([case], choice) and self._is_borne_out(case, choice):
                return choice, True
        return nearest, False

    def _attempts(self, case: Observation, listed: Choice) -> Iterator[Choice]:
        """Ever more costly ones."""
        starts = list(dict.fromkeys([*self.learned, listed, NONE]))
        yield from starts
        start = min(starts, key=lambda choice: missed([case], choice))
        if not self._is_within_reach and len(self.probes) > len(_TO_FIT):
            return
        alike = self._variants(case, _TO_FIT[:1])
        agreeing = [probe for probe in self.probes if not missed([probe], start)]
        for other in dict.fromkeys([start, *starts[:1]]):
            yield mended([case, *alike, *agreeing], case, other)
        if not self._ask:
            return
        kinds = {visit.kind for visit in visits(case.prepared, NONE)[0]} if _has_site(case) else set()
        own = self._variants(case, _TO_FIT)
        learner = Learner([case, *own], [candidate for kind, candidate in self._learner.shortlist() if kind in kinds])
        yield learner.fit(dict.fromkeys([case, *own], 1.0), structure_of(start))
        if len(own) > len(alike):  # its scales may have a kernel of their own
            yield learner.fit(dict.fromkeys([case, *alike], 1.0), structure_of(start))

    def prefers(self, choice: Choice, other: Choice) -> bool:
        """Whether the probes speak for the first: it reproduces more of them."""
        return sum(bool(missed([probe], other)) - bool(missed([probe], choice)) for probe in self.probes) > 0

    def predicts(self, case: Observation, choice: Choice) -> bool:
        """Whether it reproduces the case's params on fresh inputs, and on other scales as far as they are taken."""
        return within(self._variants(case, [_SAME_PARAMS, *_OTHER_SCALES]), choice, 0)

    def _is_borne_out(self, case: Observation, choice: Choice) -> bool:
        """Whether fresh inputs are predicted bit for bit, and enough of them need each convention of the case."""
        is_general = choice in self.learned and within(self.probes, choice, 0) and len(self.probes) > len(_TO_FIT)
        if not is_general and not within(self._variants(case, [_SAME_PARAMS]), choice, 0):
            return False
        for member in choice:
            if missed([case], choice - {member}):
                if (
                    not is_general
                    and self._is_contradicted(member, choice)
                    and not (self._ask and self.predicts(case, choice))
                ):
                    return False
                if not self._is_needed(member, choice, case):
                    return False
        return True

    def _is_contradicted(self, member: Convention, choice: Choice) -> bool:
        if not member.fault:
            return False
        pairs = [(missed([probe], choice), missed([probe], choice - {member})) for probe in self.probes]
        changed = [with_it < without for with_it, without in pairs if with_it != without]
        return sum(changed) < _FEWEST_CONFIRMING * len(changed)

    def _is_needed(self, member: Convention, choice: Choice, case: Observation) -> bool:
        """A formula could fit one set of scales by chance, so it must be needed on two."""
        count, scales = 0, set()
        for fresh in self._unseen(member, choice, case):
            if not missed([fresh], choice) and (needing := missed([fresh], choice - {member})):
                count += needing
                scales.add(repr([value for name, value in fresh.prepared.params.items() if name.endswith("scale")]))
                if count >= _FEWEST_FRESH and (len(scales) > 1 or member.fault):
                    return True
        return count >= _FEWEST_FRESH and self.predicts(case, choice)

    def _unseen(self, member: Convention, choice: Choice, case: Observation) -> Iterator[Observation]:
        """Observations that nothing was fitted to, first those that other cases share."""
        yield from self._held_out
        agreeing = [probe for probe in self.probes if not missed([probe], choice)]
        needing = sorted(agreeing, key=lambda probe: -missed([probe], choice - {member}))
        distinct = {repr(probe.prepared.params.get("y_scale")): probe for probe in reversed(needing)}
        for probe in [
            probe for probe in needing if probe in distinct.values() or "y_scale" not in probe.prepared.params
        ][:_MOST_REDRAWN]:
            if missed([probe], choice - {member}):
                yield from self._variants(probe, [_SAME_PARAMS])
        for recipe in (_SAME_PARAMS, *_OTHER_SCALES):
            yield from self._variants(case, [recipe])

    def _variants(self, template: Observation, recipes: Sequence[Recipe]) -> list[Observation]:
        return list(filter(None, (self._variant(template, recipe) for recipe in recipes)))

    def _variant(self, template: Observation, recipe: Recipe) -> Observation | None:
        if (template, recipe) not in self._fresh:
            self._fresh[template, recipe] = None
            for prepared in variants(template.prepared, recipe) if self._ask else ():
                if self._ask and (outputs := self._ask(prepared)):
                    self._fresh[template, recipe] = Observation(prepared, outputs)
                    break
        return self._fresh[template, recipe]


def _has_site(observation: Observation) -> bool:
    return not observation.prepared.case.op.observes and bool(visits(observation.prepared, NONE)[0])
