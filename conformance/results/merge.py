"""Joining the results of several runs: tox environments, shards, machines. No run takes the place of another."""

import importlib.metadata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from qconform.results import gate, outcome, plan
from qconform.results.known import Known
from qconform.results.records import Inspection, Result, Results, TargetInfo, flaws_of, place_in_file

_Identity = tuple[str, int, tuple[str, ...]]


def merge(runs: Sequence[Results], known: Known | None = None) -> Results:
    """One target on other versions, devices or hardware stays apart, and so does a run that gave other results.

    With `known`, its entries and baselines are applied too.
    """
    merged = Results(complete=True, qconform=importlib.metadata.version("qconform"), results=[])
    kept: dict[str, dict[_Identity, Result]] = defaultdict(dict)
    for run in runs:
        merged.causes |= run.causes
        merged.stale += [entry for entry in run.stale if entry not in merged.stale]
        merged.problems += [problem for problem in gate.mishaps(run) if problem not in merged.problems]
        _take(run, merged, kept)
    results = _without_stand_ins([result for own in kept.values() for result in own.values()], merged.targets)
    results.sort(key=place_in_file)
    merged.results = outcome.settle(results)
    merged.targets = dict(sorted(merged.targets.items()))
    asked = [item for run in runs for item in run.plans]
    merged.plans = plan.joined([*asked, *(plan.of_baseline(known.baseline, results) if known else ())])
    merged.shards = sorted({shard for shards in plan.missing_shards(merged.plans).values() for shard in shards})
    whole = all(run.complete or not run.problems for run in runs) and not merged.shards
    merged.complete = whole and not any(plan.absent(merged.plans, results))
    if known:
        merged.results = [known.mark(result, merged.info(result)) for result in merged.results]
    return merged


def _take(run: Results, merged: Results, kept: dict[str, dict[_Identity, Result]]) -> None:
    by_key: dict[str, list[Result]] = defaultdict(list)
    for result in run.results:
        by_key[result.environment_key].append(result)
    for name in dict.fromkeys([*by_key, *(model.environment for model in run.models)]):
        own, models = by_key[name], [model for model in run.models if model.environment == name]

        def agrees(key: str, own: list[Result] = own, models: list[Inspection] = models) -> bool:
            others = {tuple(model.command): model for model in merged.models if model.environment == key}
            alike = all(others.get(tuple(m.command)) in (None, replace(m, environment=key)) for m in models)
            return alike and all(_outcome(kept[key].get(_identity(r), r)) == _outcome(r) for r in own)

        key = _place(merged.targets, own[0].target if own else name, run.targets.get(name) or _bare(own), agrees)
        for result in own:
            kept[key].setdefault(_identity(result), replace(result, environment=key))
        placed = (replace(model, environment=key) for model in models)
        merged.models += [model for model in placed if model not in merged.models]


def _bare(own: Sequence[Result]) -> TargetInfo:
    return TargetInfo(device=own[0].device if own else "cpu")


def _identity(result: Result) -> _Identity:
    return result.case, result.seed, tuple(result.command)


def _outcome(r: Result) -> tuple[object, ...]:
    """All that the gate looks at, and the outputs."""
    marks = r.known, r.excused, r.pinned, r.worse, r.cut_off
    return r.verdict, r.fingerprint, r.digest, r.worst, r.mismatches, r.unchecked, flaws_of(r), r.message, marks


def _without_stand_ins(results: list[Result], targets: Mapping[str, TargetInfo]) -> list[Result]:
    """What a job says of a framework that it does not have adds nothing beside the job that has it."""

    def stands_in(result: Result) -> bool:
        return result.verdict == "not_run" or (result.lacked and bool(targets[result.environment].missing))

    ran = {plan.slot_of(result) for result in results if not stands_in(result)}
    return [r for r in results if not stands_in(r) or r.worse or r.cut_off or r.command or plan.slot_of(r) not in ran]


def keyed_by_setup(recorded: Sequence[tuple[Result, TargetInfo]]) -> tuple[list[Result], dict[str, TargetInfo]]:
    """Keep apart what one run gathered from unlike machines, under keys that do not depend on who answered first."""
    setups: dict[str, list[TargetInfo]] = defaultdict(list)
    for result, info in recorded:
        if info not in setups[result.target]:
            setups[result.target].append(info)
    targets: dict[str, TargetInfo] = {}
    for name, infos in setups.items():
        for info in sorted(infos, key=lambda info: (info.outdated, msgspec.json.encode(info))):
            _place(targets, name, info)
    keyed = ((result, _place(targets, result.target, info)) for result, info in recorded)
    return [result if result.environment == key else replace(result, environment=key) for result, key in keyed], targets


def _place(
    targets: dict[str, TargetInfo], name: str, info: TargetInfo, agrees: Callable[[str], bool] = lambda key: True
) -> str:
    """Find or make the key for a target's environment: its name, with what sets it apart if that is taken."""
    first = targets.setdefault(name, info)
    if first == info and agrees(name):
        return name
    differing = (key for key in ("version", "device", "cpu", "gpu") if getattr(info, key) != getattr(first, key))
    apart = ", ".join(filter(None, (getattr(info, key) for key in differing)))
    base = f"{name} ({apart or ('other run' if first == info else 'other setup')})"
    key, copy = base, 1
    while targets.setdefault(key, info) != info or not agrees(key):
        copy += 1
        key = f"{base} {copy}"
    return key
