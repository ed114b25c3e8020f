"""What changes when the same op moves from one target to another."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from qconform.port.end_to_end import Passage
from qconform.port.gap import Gap
from qconform.port.remedies import Remedy, Trial, best_remedy
from qconform.port.sides import Pairing, Sides
from qconform.repro.shrink import shrink
from qconform.spec.case import Case, Prepared

#: An ordinary case runs with more seeds until it has either, since a rounding rule moves about one value in a million.
_SEEDS, _OUTPUTS = 8, 200_000
#: A remedy is tried on so many cases, each with so many fresh seeds, and on so many layers of real size.
_TRIED_CASES, _TRIED_SEEDS, _TRIED_LAYERS = 6, 3, 2


@dataclass
class Departure:
    """A cause that only one side has."""

    cause: str
    target: str
    example: Prepared
    gap: Gap
    remedy: Remedy | None


@dataclass
class OpReport:
    op: str
    targets: list[tuple[str, str]] = field(default_factory=list)
    shared: int = 0
    #: Why the destination cannot do what the source does, with a count of cases.
    blocked: Counter[str] = field(default_factory=Counter)
    #: On the small cases of ordinary data, and on the networks' layers with ordinary and with saturating data.
    ordinary: Gap = field(default_factory=Gap)
    real: Gap = field(default_factory=Gap)
    saturating: Gap = field(default_factory=Gap)
    departures: list[Departure] = field(default_factory=list)
    #: Differences between the sides that no cause of one side alone accounts for.
    unattributed: int = 0


def compare(
    sides: Sides, op: str, cases: Sequence[Case], passages: Sequence[Passage], advance: Callable[[float, str], None]
) -> OpReport | None:
    """None if the source does not have the op."""
    report, pairings, seed = OpReport(op), [], sides.session.settings.seed
    for case in cases:
        advance(1, op)
        pairing = sides.pair(case.with_inputs(seed))
        if pairing and pairing.ran:
            pairings.append(pairing)
        elif pairing:
            refusal = pairing.replies[1]
            report.blocked[f"{refusal.status}: {refusal.message.partition(chr(10))[0][:120]}"] += 1
    report.shared = len(pairings)
    report.targets = list(dict.fromkeys((p.targets[0].name, p.targets[1].name) for p in pairings))
    report.ordinary = Gap.total(gap for p in pairings if p.prepared.case.ordinary for gap in _over_seeds(p, seed))
    layers = [(each.saturating, p) for each in passages for layer, p in each.layers.items() if layer.op == op]
    report.real, report.saturating = (Gap.total(p.gap for how, p in layers if how == kind) for kind in (False, True))
    worst = sorted((p for _, p in layers), key=lambda p: (p.gap.largest, p.gap.moved), reverse=True)[:_TRIED_LAYERS]
    for side in (0, 1):
        for cause in sorted({name for pairing in [*pairings, *worst] for name in pairing.causes(side)}):
            report.departures.append(_departure(cause, side, pairings, worst, seed))
    report.unattributed = sum(bool(p.gap.moved) and not p.causes(0) and not p.causes(1) for p in pairings)
    return report if pairings or report.blocked else None


def _over_seeds(pairing: Pairing, seed: int) -> Iterator[Gap]:
    yield pairing.gap
    for more in range(1, min(_SEEDS, _OUTPUTS // max(pairing.gap.elements, 1))):
        yield pairing.again(pairing.prepared.case.with_inputs(seed + more)).gap


def _departure(cause: str, side: int, cases: Sequence[Pairing], layers: Sequence[Pairing], seed: int) -> Departure:
    cases, layers = ([p for p in pairings if cause in p.causes(side)] for pairings in (cases, layers))
    first = min([*cases, *layers], key=lambda p: (len(p.causes(0)) + len(p.causes(1)), p.gap.elements))
    small = first.again(shrink(first.prepared, lambda candidate: cause in first.again(candidate).causes(side)))
    generated = [pairing for pairing in cases if _is_generated(pairing.prepared.case)]
    spread = islice(generated, 0, None, max(len(generated) // _TRIED_CASES, 1))
    trials = [trial for pairing in spread for trial in _fresh(pairing, seed) if cause in trial.pairing.causes(side)]
    remedy = best_remedy(side, [*trials, *map(Trial, layers)], [*map(Trial, [small, *cases])])
    return Departure(cause, first.targets[side].name, small.prepared, small.gap, remedy)


def _is_generated(case: Case) -> bool:
    return any(isinstance(item, dict) and "generator" in item for item in case.inputs.values())


def _fresh(pairing: Pairing, seed: int) -> Iterator[Trial]:
    """The case with other seeds, where those give other inputs."""
    for other in range(seed + 1, seed + 1 + _TRIED_SEEDS):
        prepared = pairing.prepared.case.with_inputs(other)
        if prepared.fingerprint != pairing.prepared.fingerprint:
            yield Trial(pairing.again(prepared), other)
