"""Closing a run: from its separate results to one record."""

import importlib.metadata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from qconform.known import Known
from qconform.reference.rules import CONVENTIONS
from qconform.results import NOTHING_TO_JUDGE, Cause, Result, Results, TargetInfo
from qconform.spec.loader import built_in_cases
from qconform.targets import frameworks


def assemble(results: Sequence[Result], targets: Mapping[str, TargetInfo], complete: bool) -> Results:
    """The same results give the same file, in whatever order they arrived."""
    ordered = settle(sorted(results, key=lambda result: (result.case, result.environment_key)))
    return Results(
        complete=complete,
        qconform=importlib.metadata.version("qconform"),
        targets=dict(sorted(targets.items())),
        causes=causes(ordered),
        results=ordered,
    )


def causes(results: Sequence[Result]) -> dict[str, Cause]:
    named = {name for result in results for names in (result.explanation, *result.alternatives) for name in names}
    conventions = (CONVENTIONS[name] for name in sorted(named) if name in CONVENTIONS)
    return {item.name: Cause(item.description, item.fault, item.advice) for item in conventions}


def settle(results: Sequence[Result]) -> list[Result]:
    """Where the probes left several explanations, prefer those that the target's other cases establish."""
    established: dict[tuple[str, str], set[str]] = defaultdict(set)
    for result in results:
        if not result.alternatives and not result.contradicted:
            established[result.environment_key, result.op].update(result.explanation)

    def settled(result: Result) -> Result:
        sure = established[result.environment_key, result.op]
        candidates = [result.explanation, *result.alternatives]
        fewest = min(len(set(names) - sure) for names in candidates)
        best, *others = (names for names in candidates if len(set(names) - sure) == fewest)
        return replace(result, explanation=best, alternatives=others)

    return [settled(result) if result.alternatives else result for result in results]


def stale(results: Results, known: Known) -> list[str]:
    """The known deviations that this run should have met and did not."""
    return known.stale(results.results, results.targets, _covered(results.results))


def _covered(results: Sequence[Result]) -> set[tuple[str, str]]:
    """The targets and frameworks, with ops, for which every built-in case was tried, the slow ones too."""
    wanted = Counter(case.op.name for case in built_in_cases())
    names = {case.name for case in built_in_cases()}
    answered = (r for r in results if r.verdict != "not_run" or r.message == NOTHING_TO_JUDGE)
    ran = {(r.target, r.op, r.case) for r in answered if r.case in names and not r.spec}
    tried = Counter((target, op) for target, op, _ in ran)
    covered = {(target, op) for (target, op), count in tried.items() if count >= wanted[op]}
    return covered | {
        (name, op)
        for name, framework in frameworks().items()
        for op in wanted
        if all((target.name, op) in covered for target in framework.targets)
    }
