"""Closing a run: from its separate results to one record."""

import importlib.metadata
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from qconform.reference.core.rules import CONVENTIONS
from qconform.results.records import Cause, Result, Results, TargetInfo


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
