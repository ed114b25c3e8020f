"""Joining the results of several runs: tox environments, shards, machines."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from qconform import outcome
from qconform.known import Known
from qconform.results import Result, Results, TargetInfo


def merge(runs: Sequence[Results], known: Known | None = None) -> Results:
    """One target on other versions, devices or hardware stays apart. A repeated case keeps its last result.

    With `known`, its entries are applied too, and joined shards list the stale ones as a single run would.
    """
    merged = Results(complete=all(run.complete for run in runs), qconform=runs[-1].qconform, results=[])
    latest: dict[tuple[str, str, int], Result] = {}
    for run in runs:
        merged.causes |= run.causes
        merged.stale += [entry for entry in run.stale if entry not in merged.stale]
        keys: dict[str, str] = {}
        for result in run.results:
            if result.environment_key not in keys:
                keys[result.environment_key] = _place(merged.targets, result.target, run.info(result))
            identity = result.case, keys[result.environment_key], result.seed
            if result.verdict != "not_run" or identity not in latest:
                latest[identity] = replace(result, environment=keys[result.environment_key])
        merged.models += [
            replace(model, environment=keys.get(model.environment, model.environment)) for model in run.models
        ]
    merged.targets = dict(sorted(merged.targets.items()))
    # The layers of a model, which come from a command and not from a spec, keep their order.
    ordered = sorted(latest.values(), key=lambda r: ("", "") if r.command else (r.case, r.environment))
    merged.results = outcome.settle(ordered)
    merged.shards = _unfinished(runs)
    inspected = {(model.environment, *model.command): model for model in merged.models}
    merged.models = [model for model in inspected.values() if merged.layers(model)]
    merged.complete &= not merged.shards
    if known:
        merged.results = [known.mark(r, merged.info(r)) if r.is_new else r for r in merged.results]
        if merged.complete and all(run.shards for run in runs):
            merged.stale = sorted({*merged.stale, *outcome.stale(merged, known)})
    return merged


def _unfinished(runs: Sequence[Results]) -> list[str]:
    """The shards that are here while others of the same split are not. Each target and device is split on its own."""
    splits: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for run in runs:
        for target, device in {(result.target, result.device) for result in run.results}:
            for shard in run.shards:
                splits[target, device, shard.partition("/")[2]].add(shard)
    return sorted({shard for (*_, count), shards in splits.items() if str(len(shards)) != count for shard in shards})


def keyed_by_setup(recorded: Sequence[tuple[Result, TargetInfo]]) -> tuple[list[Result], dict[str, TargetInfo]]:
    """Keep apart what one run gathered from unlike machines, under keys that do not depend on who answered first."""
    setups: dict[str, list[TargetInfo]] = defaultdict(list)
    for result, info in recorded:
        if info not in setups[result.target]:
            setups[result.target].append(info)
    targets: dict[str, TargetInfo] = {}
    for name, infos in setups.items():
        for info in sorted(infos, key=msgspec.json.encode):
            _place(targets, name, info)
    keyed = ((result, _place(targets, result.target, info)) for result, info in recorded)
    return [result if result.environment == key else replace(result, environment=key) for result, key in keyed], targets


def _place(targets: dict[str, TargetInfo], name: str, info: TargetInfo) -> str:
    """Find or make the key for a target's environment: its name, with what sets it apart if that is taken."""
    first = targets.setdefault(name, info)
    if first == info:
        return name
    differing = (key for key in ("version", "device", "cpu", "gpu") if getattr(info, key) != getattr(first, key))
    base = f"{name} ({', '.join(filter(None, (getattr(info, key) for key in differing))) or 'other setup'})"
    key, copy = base, 1
    while targets.setdefault(key, info) != info:
        copy += 1
        key = f"{base} {copy}"
    return key
