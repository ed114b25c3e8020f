"""What changed between two runs."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from qconform.base.errors import UserError, counted
from qconform.results.baseline import Pin
from qconform.results.records import PASSED, SKIPPED, Result, Results, is_flawed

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
    only_new: int

    @property
    def regressions(self) -> list[str]:
        counts = Counter(change.kind for change in self.changes)
        return [f"{counts[kind]:,} {kind}" for kind in ("broke", "no longer runs") if counts[kind]]

    @property
    def doubts(self) -> list[str]:
        """A finding on other inputs may be the inputs' doing, or a regression."""
        unclear = [
            c.new
            for c in self.changes
            if c.kind == "other inputs" and c.new.is_finding
            if not c.new.explanation or not set(c.new.causes) <= set(c.old.causes)
        ]
        advice = "run both with the same specs and seed"
        return [f"{counted(len(unclear), 'finding')} on other inputs, such as {r.case}; {advice}" for r in unclear[:1]]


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
    # What the old run alone has is gone, unless the new one has it once where the old had it from several setups.
    there = {(result.case, result.target, result.device) for result in new.results}
    paired = {id(before) for before, _ in pairs}
    for result in old.results:
        if result.is_compared and id(result) not in paired and (result.case, result.target, result.device) not in there:
            absent = replace(result, verdict="not_run", explanation=[], worst=None, message="it is not in the new run")
            changes.append(Change("no longer runs", result, absent))
    return Difference(changes, len(comparable), len(new.results) - len(pairs))


def _likeness(old: Result, new: Result) -> tuple[bool, ...]:
    return old.fingerprint == new.fingerprint, old.device == new.device, old.environment_key == new.environment_key


def _kind(old: Result, new: Result, faults: set[str]) -> Kind | None:
    if is_flawed(new) and not is_flawed(old):
        return "broke"
    if old.verdict in SKIPPED or (old.unjudged and not old.elements):  # format 1 called the latter exact
        return None if new.verdict in SKIPPED else "now runs"
    if Pin.of(old).lost(new):
        return "no longer runs"
    if old.fingerprint != new.fingerprint:
        return "other inputs"
    before, after = _BADNESS[old.verdict], _BADNESS[new.verdict]
    if before != after:
        return "broke" if after > before else "fixed"
    if new.verdict in PASSED:
        return None
    if new.digest and new.digest == old.digest:
        return None
    return _between_findings(old, new, faults)


def _between_findings(old: Result, new: Result, faults: set[str]) -> Kind | None:
    """Both runs have the same kind of finding, which may still have got worse."""
    if old.explanation and (not new.explanation or faults & (set(new.explanation) - set(old.explanation))):
        return "broke"
    if not old.explanation and new.explanation and Pin.of(old).exceeded(new, same_inputs=True):
        return "broke"
    if old.explanation != new.explanation:
        return "changed dialect"
    if not new.explanation and old.verdict == "deviates" and Pin.of(old).exceeded(new, same_inputs=True):
        return "broke"
    return None if (old.digest, old.verdict, old.worst) == (new.digest, new.verdict, new.worst) else "changed outputs"
