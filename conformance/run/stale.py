"""The known deviations that a run should have met and did not."""

from collections import Counter
from collections.abc import Sequence

from qconform.results.known import Known
from qconform.results.merge import merge
from qconform.results.records import NOTHING_TO_JUDGE, Result, Results
from qconform.spec.loader import built_in_cases
from qconform.targets.manifest import frameworks


def stale(results: Results, known: Known) -> list[str]:
    """The known deviations that this run should have met and did not."""
    installed = {*frameworks(), *(target.name for each in frameworks().values() for target in each.targets)}
    return known.stale(results.results, results.targets, _covered(results.results), installed)


def merged_with_stale(runs: Sequence[Results], known: Known) -> Results:
    """Joined shards list the stale entries as one run would."""
    merged = merge(runs, known)
    if merged.complete and all(run.shards for run in runs):
        merged.stale = sorted({*merged.stale, *stale(merged, known)})
    return merged


def _covered(results: Sequence[Result]) -> set[tuple[str, str]]:
    """The targets and frameworks, with ops, for which every built-in case was tried, the slow ones too."""
    cases = [case for op in {result.op for result in results if not result.spec} for case in built_in_cases(op)]
    wanted, names = Counter(case.op.name for case in cases if case.built_in), {case.name for case in cases}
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
