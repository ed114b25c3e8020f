"""What changes when the same op moves from one target to another."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from qconform.base.errors import UserError
from qconform.judge.verdict import number
from qconform.port.remedies import REMEDIES
from qconform.reference.core.compare import allowance, distance
from qconform.repro.shrink import shrink
from qconform.results.records import BROKE, DIFFERED, PASSED, Number, Result
from qconform.results.reply import Reply
from qconform.run.session import Session
from qconform.spec.case import Case, Prepared
from qconform.targets.manifest import Target

#: Ordinary cases run with this many seeds, since a rounding rule moves about one value in a million.
_SEEDS = 8
_EVIDENCE = 6


@dataclass
class Gap:
    """How the two sides' outputs differ from each other. Float noise within the bounds does not count."""

    elements: int = 0
    moved: int = 0
    largest: float = 0.0
    steps: int | None = None
    #: The output and index of the largest difference, and each side's value there.
    place: tuple[str, list[int], Number, Number] | None = None

    def add(self, other: "Gap") -> None:
        self.elements += other.elements
        self.moved += other.moved
        self.steps = max(filter(None, (self.steps, other.steps)), default=None)
        if other.largest > self.largest:
            self.largest, self.place = other.largest, other.place


@dataclass
class Pairing:
    """One case on both sides."""

    case: Case
    targets: tuple[Target, Target]
    results: tuple[Result, Result]
    gap: Gap


@dataclass
class Departure:
    """A cause that only one side has."""

    cause: str
    target: str
    example: Prepared
    gap: Gap
    remedy: str


@dataclass
class OpReport:
    op: str
    targets: dict[tuple[str, str], None] = field(default_factory=dict)
    shared: int = 0
    #: Why the destination cannot do what the source does, with a count of cases.
    blocked: dict[str, int] = field(default_factory=dict)
    ordinary: Gap = field(default_factory=Gap)
    departures: list[Departure] = field(default_factory=list)
    #: Differences between the sides that no cause of one side alone accounts for.
    unattributed: int = 0


def _gap(prepared: Prepared, source: Reply, destination: Reply) -> Gap:
    total = Gap()
    for name, expected in prepared.truth.items():
        if name not in source.outputs or name not in destination.outputs:
            continue
        left, right = source.outputs[name], destination.outputs[name]
        if not left.shape == right.shape == expected.value.shape:
            total.add(Gap(expected.value.size, expected.value.size * (left.shape != right.shape)))
            continue
        errors = distance(left, right)
        noise = 2 * allowance(expected, prepared.case.tolerance)
        errors = np.where(
            (errors > noise) & ~np.asarray(False if expected.unjudged is None else expected.unjudged), errors, 0
        )
        gap = Gap(errors.size, int(np.count_nonzero(errors)))
        if gap.moved:
            index = np.unravel_index(errors.argmax(), errors.shape)
            step = expected.one_step
            gap.largest = float(errors[index])
            gap.steps = round(float((errors / step).max())) if step is not None and gap.largest < np.inf else None
            gap.place = name, [int(i) for i in index], number(left[index]), number(right[index])
        total.add(gap)
    return total


def _causes(result: Result) -> set[str]:
    return set(result.explanation) or ({"unexplained"} if result.verdict == "deviates" else set())


class Port:
    """Each side is one target or a framework's variants, of which the first that can run a case answers it."""

    def __init__(self, session: Session, sources: Sequence[Target], destinations: Sequence[Target]) -> None:
        self._session = session
        self._sides = sources, destinations
        for side in self._sides:
            if missing := session.info(side[0].framework).missing:
                raise UserError(missing)

    def compare(self, op: str, cases: Sequence[Case], advance: Callable[[float, str], None]) -> OpReport | None:
        """None if the source does not have the op."""
        report, pairings = OpReport(op), []
        for case in cases:
            advance(1, op)
            prepared = case.prepare(self._session.settings.seed)
            source, first = self._answer(prepared, self._sides[0])
            if first.status != "ok":
                continue
            destination, second = self._answer(prepared, self._sides[1])
            if second.status != "ok":
                reason = f"{second.status}: {second.message.splitlines()[0][:120] if second.message else ''}"
                report.blocked[reason] = report.blocked.get(reason, 0) + 1
                continue
            pairings.append(self._assess(prepared, (source, destination), (first, second)))
            report.targets[source.name, destination.name] = None
        report.shared = len(pairings)
        for pairing in (pairing for pairing in pairings if pairing.case.ordinary):
            for seed in range(_SEEDS):
                prepared = pairing.case.prepare(self._session.settings.seed + seed)
                report.ordinary.add(_gap(prepared, *(self._session.execute(prepared, t) for t in pairing.targets)))
        report.departures = list(self._departures(pairings))
        report.unattributed = sum(
            bool(p.gap.moved) and _causes(p.results[0]) == _causes(p.results[1]) for p in pairings
        )
        return report if pairings or report.blocked else None

    def _answer(self, prepared: Prepared, side: Sequence[Target]) -> tuple[Target, Reply]:
        refusals = []
        for target in side:
            reply = self._session.execute(prepared, target)
            if reply.status == "ok" or reply.status in BROKE:
                return target, reply
            refusals.append((target, reply))
        return min(refusals, key=lambda refusal: bool(refusal[0].lacks(prepared.case.op)))

    def _assess(self, prepared: Prepared, targets: tuple[Target, Target], replies: Sequence[Reply]) -> Pairing:
        first, second = (
            self._session.assess(prepared, t, r, whole=False) for t, r in zip(targets, replies, strict=True)
        )
        return Pairing(prepared.case, targets, (first, second), _gap(prepared, *replies))

    def _pair(self, prepared: Prepared, targets: tuple[Target, Target]) -> Pairing:
        return self._assess(prepared, targets, [self._session.execute(prepared, target) for target in targets])

    def _departures(self, pairings: Sequence[Pairing]) -> Iterator[Departure]:
        for side in (0, 1):
            for cause in sorted({name for pairing in pairings for name in _causes(pairing.results[side])}):
                if showing := [pairing for pairing in pairings if _shows(pairing, side, cause)]:
                    showing.sort(key=lambda p: (len(_causes(p.results[0]) ^ _causes(p.results[1])), p.gap.elements))
                    yield self._departure(cause, side, showing)

    def _departure(self, cause: str, side: int, showing: Sequence[Pairing]) -> Departure:
        targets = showing[0].targets
        prepared = showing[0].case.prepare(self._session.settings.seed)
        small = shrink(prepared, lambda candidate: _shows(self._pair(candidate, targets), side, cause))
        spread = showing[:: max(len(showing) // _EVIDENCE, 1)]
        return Departure(
            cause, targets[side].name, small, self._pair(small, targets).gap, self._remedy(cause, side, spread)
        )

    def _remedy(self, cause: str, side: int, showing: Sequence[Pairing]) -> str:
        """A setting is offered only if, tried here and now, it removes the cause from cases that showed it."""
        seed = self._session.settings.seed

        def cured(prepared: Prepared, target: Target) -> bool:
            result = self._session.run(prepared, target)
            return result.verdict in (*PASSED, *DIFFERED) and not _causes(result) & {cause, "unexplained"}

        for remedy in REMEDIES:
            trials = [(new, p.targets[side]) for p in showing if (new := remedy.apply(p.case, seed))]
            if 2 * len(trials) >= len(showing) and all(cured(*trial) for trial in trials):
                return remedy.setting
        for sibling in showing[0].targets[side].framework.targets:
            if all(self._matches_other_side(pairing, side, sibling) for pairing in showing):
                return f"use {sibling.name}"
        return ""

    def _matches_other_side(self, pairing: Pairing, side: int, sibling: Target) -> bool:
        prepared = pairing.case.prepare(self._session.settings.seed)
        replies = [self._session.execute(prepared, target) for target in (sibling, pairing.targets[1 - side])]
        whole = replies[0].status == "ok" and replies[0].omitted.keys() <= pairing.results[side].unchecked.keys()
        return whole and replies[0].native and not _gap(prepared, *replies).moved


def _shows(pairing: Pairing, side: int, cause: str) -> bool:
    """Whether the outputs differ, and this side alone has the cause."""
    own, other = _causes(pairing.results[side]), _causes(pairing.results[1 - side])
    return bool(pairing.gap.moved) and cause in own - other
