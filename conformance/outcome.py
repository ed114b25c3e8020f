"""Closing a run: from its separate results to the files and the exit status."""

import importlib.metadata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from qconform.environments.locate import Location
from qconform.files import make_folder
from qconform.known import Known
from qconform.reference.rules import CONVENTIONS
from qconform.report.html import write_html
from qconform.results import SKIPPED, Cause, Result, Results, TargetInfo, write_results
from qconform.spec.loader import built_in_cases
from qconform.targets import covers, frameworks


def assemble(results: Sequence[Result], targets: Mapping[str, TargetInfo], complete: bool) -> Results:
    """The same results give the same file, in whatever order they arrived."""
    ordered = settle(sorted(results, key=lambda result: (result.case, result.target)))
    return Results(
        complete=complete,
        qconform=importlib.metadata.version("qconform"),
        targets=dict(sorted(targets.items())),
        causes=causes(ordered),
        results=ordered,
    )


def causes(results: Sequence[Result]) -> dict[str, Cause]:
    named = {name for result in results for names in (result.explanation, *result.alternatives) for name in names}
    conventions = (CONVENTIONS[name] for name in sorted(named))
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
    ran = {(r.target, r.op, r.case) for r in results if r.case in names and not r.spec and r.verdict != "not_run"}
    tried = Counter((target, op) for target, op, _ in ran)
    covered = {(target, op) for (target, op), count in tried.items() if count >= wanted[op]}
    return covered | {
        (name, op)
        for name, framework in frameworks().items()
        for op in wanted
        if all((target.name, op) in covered for target in framework.targets)
    }


def save(results: Results, folder: Path) -> None:
    make_folder(folder)
    write_results(results, folder / "results.json")
    write_html(results, folder / "report.html")


def shortfall(results: Results, named: Sequence[str] = (), locations: Mapping[str, Location] | None = None) -> str:
    """Why this run cannot serve as a gate, whatever it found; empty if it can."""
    for location in (locations or {}).values():
        if location.failed:
            return location.note
    for model in results.models:
        if all(layer.verdict in SKIPPED for layer in results.layers(model)):
            return f"{model.model}: no layer could be checked; give a model with 8-bit layers, or another --target"
        if model.disturbance:
            return f"{model.model}: the inspection does not hold for the untouched model on {model.environment}"
    for name in named:
        own = [result for result in results.results if covers(name, result.target)]
        absent = [result for result in own if result.verdict == "not_run"]
        if absent and all(result.verdict in SKIPPED for result in own):
            return f"{name} did not run: {absent[0].message}"
    if all(result.verdict in SKIPPED for result in results.results):
        reasons = list(dict.fromkeys(result.message for result in results.results))
        return "nothing ran: " + (reasons[0] if len(reasons) == 1 else "no target that is here supports these cases")
    return "" if results.complete else "the run is incomplete"
