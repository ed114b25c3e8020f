"""Explaining a case by arithmetic that was fitted to the target, and that fresh inputs then bear out."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from qconform.judge.inference.fresh import Recipe, variants
from qconform.judge.inference.learning import Cover, Learner, structure_of
from qconform.judge.inference.mending import mended
from qconform.judge.inference.samples import has_site, samples
from qconform.judge.search import NONE, Choice, Observation, is_faulty, missed, within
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
    Recipe("three tenths", 3 / 10),
    Recipe("eighteenths", 1 / 18),
    Recipe("drawn", 0),
]
#: What is only ever predicted: a case with other inputs, and with other scales too.
_SAME_PARAMS = Recipe("fresh")
_OTHER_SCALES = [
    Recipe("fresh uneven", 0.1371, spread=True),
    Recipe("fresh drawn", 0),
    Recipe("fresh fourteenths", 1 / 14),
    Recipe("fresh eighths", 1 / 8),
]
#: Each convention must be needed for so many fresh elements.
_FEWEST_FRESH = 8
#: So many probes are drawn anew to find them, at most.
_MOST_REDRAWN = 4
#: An arithmetic that reproduces all probes of a case's types, and so many, needs no fresh inputs of that very case.
_FEWEST_PEERS = 6
#: The share of the differing probes that may be left over before an engine is out of the families' reach.
_MOST_LEFT = 2 / 3
#: A convention must complete this share of the probes that it changes.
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
        typical = [probe for probe in self._given if has_site(probe)]
        typical = [probe for probe in typical if "bias" in probe.prepared.inputs] or typical
        templates = (typical[number * 5 % len(typical)] for number in range(len(_TO_LEARN))) if typical else ()
        return [*self._given, *filter(None, map(self._variant, templates, _TO_LEARN))]

    @cached_property
    def _learner(self) -> Learner:
        return Learner(self.probes)

    @cached_property
    def _cover(self) -> Cover:
        return self._learner.cover(self.predicts, self._fit_around)

    @cached_property
    def _is_within_reach(self) -> bool:
        """Whether the families have much of what the probes show. If not, a wide search for each case would be vain."""
        differing = [probe for probe in self.probes if missed([probe], NONE)]
        left = [probe for probe in differing if all(missed([probe], choice) for choice in self._cover.sound)]
        return len(left) <= _MOST_LEFT * len(differing) or len(differing) <= _FEWEST_PEERS

    def forget(self, case: Observation) -> None:
        if case not in self._given:
            self._fresh = {key: value for key, value in self._fresh.items() if key[0] is not case}

    def fit(self, case: Observation, listed: Choice) -> tuple[Choice, bool]:
        """The arithmetic that comes nearest, and whether it explains the case. `listed` is the best of the listed."""
        tried = []
        for choice in self._attempts(case, listed):
            if choice not in tried and not missed([case], choice) and self._is_borne_out(case, choice):
                return choice, True
            tried.append(choice)
        return min([NONE, *tried, listed, *self._cover.near], key=lambda choice: missed([case], choice)), False

    def general(self, case: Observation) -> Choice | None:
        """The arithmetic that explains the case and all probes of its types, if there is one."""
        fitting = (choice for choice in self._cover.sound if self._is_general(case, choice))
        return next(
            (choice for choice in fitting if not missed([case], choice) and self._is_borne_out(case, choice)), None
        )

    def _attempts(self, case: Observation, listed: Choice) -> Iterator[Choice]:
        """Ever more costly ones."""
        yield from self._cover.sound
        if not self._is_within_reach:
            return
        yield listed
        starts = [*self._cover.sound, listed, NONE]
        start = min(starts, key=lambda choice: missed([case], choice))
        alike = list(self._variants(case, _TO_FIT[:1]))
        for other in dict.fromkeys([starts[0], start]):
            agreeing = [probe for probe in self._peers(case) if not missed([probe], other)]
            yield mended([case, *alike, *agreeing], case, other)
        if not self._ask:
            return
        yield self._fit_around(case, structure_of(start))
        others = list(self._variants(case, _TO_FIT[1:]))
        if others and any(within(others, other, 0) for other in starts):  # its scales have a kernel of their own
            yield self._fit_around(case, structure_of(start), _TO_FIT[:1])

    def _fit_around(self, case: Observation, start: Choice, recipes: Sequence[Recipe] = _TO_FIT) -> Choice:
        kinds = {sample.visit.kind for sample in samples(case, start)}
        own = [case, *self._variants(case, recipes)]
        learner = Learner(own, [candidate for kind, candidate in self._learner.shortlist() if kind in kinds])
        return learner.fit(dict.fromkeys(own, 1.0), start)

    def prefers(self, choice: Choice, other: Choice) -> bool:
        """Whether the probes speak for the first: it reproduces more of them."""
        return sum(bool(missed([probe], other)) - bool(missed([probe], choice)) for probe in self.probes) > 0

    def predicts(self, case: Observation, choice: Choice) -> bool:
        """Whether it reproduces the case's params on fresh inputs, and on other scales as far as they are taken."""
        return within(self._variants(case, [*_OTHER_SCALES, _SAME_PARAMS]), choice, 0)

    def _peers(self, case: Observation) -> list[Observation]:
        """The probes with the same types."""
        return self._by_types.get(_types(case), [])

    @cached_property
    def _by_types(self) -> dict[tuple[object, ...], list[Observation]]:
        groups: dict[tuple[object, ...], list[Observation]] = {}
        for probe in (*self.probes, *self._held_out):
            groups.setdefault(_types(probe), []).append(probe)
        return groups

    def _is_general(self, case: Observation, choice: Choice) -> bool:
        return self._share(case, choice) == 1

    def _share(self, case: Observation, choice: Choice) -> float:
        """Of the probes with the case's types, those that it reproduces, if it has predicted fresh inputs before."""
        peers = self._peers(case)
        if choice not in self._cover.sound or len(peers) < _FEWEST_PEERS:
            return 0
        return sum(not missed([probe], choice) for probe in peers) / len(peers)

    def _is_borne_out(self, case: Observation, choice: Choice) -> bool:
        """Whether fresh inputs are predicted bit for bit, and enough of them need each convention of the case."""
        needed = frozenset(member for member in choice if missed([case], choice - {member}))
        if not self._is_general(case, choice) and not self._holds_around(case, choice, needed):
            return False
        return all(self._is_needed(member, choice, case) for member in sorted(needed, key=lambda item: item.name))

    def _holds_around(self, case: Observation, choice: Choice, needed: Choice) -> bool:
        """For an arithmetic that the probes do not all show. An API may choose its kernel by a case's params."""
        if not self._ask:
            return self._is_backed(choice) and not any(self._is_contradicted(member, choice) for member in needed)
        if not within(self._variants(case, [_SAME_PARAMS]), choice, 0):
            return False
        # A plain bug is no matter of scales, and must not stay nameless for want of the last ulp of a formula.
        bugs = {member for member in structure_of(needed) if member.fault and self._helps(member, choice)}
        if bugs == needed or self._share(case, choice) >= _FEWEST_CONFIRMING:
            return True
        others = list(self._variants(case, _OTHER_SCALES))
        holds = within(others, choice, 0)
        # Where the probes speak against a convention, only other scales can speak for it.
        doubted = (member for member in needed if not (holds and missed(others, choice - {member})))
        exempt = needed - structure_of(needed) if others and not is_faulty(needed) else NONE
        if any(self._is_contradicted(member, choice) for member in doubted if member not in exempt):
            return False
        return holds or any(within(others, other, 0) for other in (*self._cover.sound, NONE))

    def _is_backed(self, choice: Choice) -> bool:
        differing = [probe for probe in self._held_out if missed([probe], NONE)]
        return 2 * sum(not missed([probe], choice) for probe in differing) >= len(differing)

    def _is_contradicted(self, member: Convention, choice: Choice) -> bool:
        """Whether it fails to complete the probes that it changes."""
        left = [with_it for with_it, _ in self._effects(member, choice)]
        return left.count(0) < _FEWEST_CONFIRMING * len(left)

    def _helps(self, member: Convention, choice: Choice) -> bool:
        """Whether it changes some probes, and leaves little of what each shows without it."""
        effects = self._effects(member, choice)
        return bool(effects) and all(4 * with_it <= without for with_it, without in effects)

    def _effects(self, member: Convention, choice: Choice) -> list[tuple[int, int]]:
        """The misses with it and without it, on the probes that it changes."""
        pairs = ((missed([probe], choice), missed([probe], choice - {member})) for probe in self.probes)
        return [(with_it, without) for with_it, without in pairs if with_it != without]

    def _is_needed(self, member: Convention, choice: Choice, case: Observation) -> bool:
        needing = (
            missed([fresh], choice - {member})
            for fresh in self._unseen(member, choice, case)
            if not missed([fresh], choice)
        )
        return any(total >= _FEWEST_FRESH for total in itertools.accumulate(needing))

    def _unseen(self, member: Convention, choice: Choice, case: Observation) -> Iterator[Observation]:
        """Observations that nothing was fitted to, first those that other cases share."""
        yield from self._held_out
        needs = {probe: missed([probe], choice - {member}) for probe in self.probes if not missed([probe], choice)}
        for probe in sorted(filter(needs.get, needs), key=lambda probe: -needs[probe])[:_MOST_REDRAWN]:
            yield from self._variants(probe, [_SAME_PARAMS])
        yield from self._variants(case, [_SAME_PARAMS, *_OTHER_SCALES])

    def _variants(self, template: Observation, recipes: Sequence[Recipe]) -> Iterator[Observation]:
        return filter(None, (self._variant(template, recipe) for recipe in recipes))

    def _variant(self, template: Observation, recipe: Recipe) -> Observation | None:
        if self._ask and (template, recipe) not in self._fresh:
            answers = ((prepared, self._ask(prepared)) for prepared in variants(template.prepared, recipe))
            self._fresh[template, recipe] = next((Observation(made, got) for made, got in answers if got), None)
        return self._fresh.get((template, recipe))


def _types(observation: Observation) -> tuple[object, ...]:
    arguments = observation.prepared.arguments
    return arguments.get("float_bias") is None, *(value for name, value in arguments.items() if name.endswith("dtype"))
