"""What changed between two runs."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from qconform.errors import UserError
from qconform.results import PASSED, SKIPPED, Result, Results

Kind = Literal["broke", "no longer runs", "changed dialect", "changed outputs", "fixed", "now runs", "other inputs"]
KINDS: tuple[Kind, ...] = (
    "broke",
    "no longer runs",
    "changed dialect",
    "changed outputs",
    "fixed",
    "now runs",
    "other inputs",
)
REGRESSIONS = ("broke", "no longer runs")
_BADNESS = {"exact": 0, "close": 0, "convention": 1, "deviates": 2, "error": 3, "crash": 4, "timeout": 4}


@dataclass(frozen=True)
class Change:
    kind: Kind
    old: Result
    new: Result


@dataclass(frozen=True)
class Difference:
    changes: list[Change]
    compared: int
    only_old: int
    only_new: int


def compare(old: Results, new: Results) -> Difference:
    """Pair results by case and target. In a merged file, where a target has several setups, by setup too."""
    earlier: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in old.results:
        earlier[result.case, result.target].append(result)
    pairs = []
    for result in new.results:
        candidates = earlier.get((result.case, result.target), [])
        if candidates:
            pairs.append((max(candidates, key=lambda other: _likeness(other, result)), result))
    comparable = [(a, b) for a, b in pairs if a.fingerprint == b.fingerprint and a.verdict not in SKIPPED]
    if not comparable:
        raise UserError("the two runs have no result to compare; run the same cases, seed and targets in both")
    faults = {name for name, cause in new.causes.items() if cause.fault}
    changes = [Change(kind, a, b) for a, b in pairs if (kind := _kind(a, b, faults))]
    paired = len({id(before) for before, _ in pairs})
    return Difference(changes, len(comparable), len(old.results) - paired, len(new.results) - len(pairs))


def _likeness(old: Result, new: Result) -> tuple[bool, ...]:
    return old.fingerprint == new.fingerprint, old.device == new.device, old.environment_key == new.environment_key


def _kind(old: Result, new: Result, faults: set[str]) -> Kind | None:
    if old.verdict in SKIPPED:
        return None if new.verdict in SKIPPED else "now runs"
    if new.verdict in SKIPPED:
        return "no longer runs"
    if old.fingerprint != new.fingerprint:
        return "other inputs"
    before, after = _BADNESS[old.verdict], _BADNESS[new.verdict]
    if before != after:
        return "broke" if after > before else "fixed"
    if new.verdict in PASSED:
        return "no longer runs" if new.unchecked.keys() - old.unchecked.keys() else None
    if new.digest and new.digest == old.digest:
        return None
    return _between_findings(old, new, faults)


def _between_findings(old: Result, new: Result, faults: set[str]) -> Kind | None:
    """Both runs have the same kind of finding, which may still have got worse."""
    if old.explanation and (not new.explanation or faults & (set(new.explanation) - set(old.explanation))):
        return "broke"
    if old.explanation != new.explanation:
        return "changed dialect"
    if not new.explanation and (new.error_size > old.error_size or new.mismatches > old.mismatches):
        return "broke"
    return None if (old.digest, old.verdict, old.worst) == (new.digest, new.verdict, new.worst) else "changed outputs"
