"""Joining the results of several runs: tox environments, shards, machines."""

from collections.abc import Sequence

from msgspec.structs import replace

from qconform.outcome import settle
from qconform.results import Result, Results, TargetInfo


def merge(runs: Sequence[Results]) -> Results:
    """One target on other versions, devices or hardware stays apart. A repeated case keeps its last result."""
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
    merged.targets = dict(sorted(merged.targets.items()))
    # The layers of a model, which come from a command and not from a spec, keep their order.
    merged.results = settle(sorted(latest.values(), key=lambda r: ("", "") if r.command else (r.case, r.environment)))
    merged.shards = _unfinished({shard for run in runs for shard in run.shards})
    merged.complete &= not merged.shards
    return merged


def _unfinished(shards: set[str]) -> list[str]:
    """The shards that are here while others of the same split are not."""
    counts = {shard.partition("/")[2] for shard in shards}
    whole = {count for count in counts if str(sum(shard.endswith(f"/{count}") for shard in shards)) == count}
    return sorted(shard for shard in shards if shard.partition("/")[2] not in whole)


def _place(targets: dict[str, TargetInfo], name: str, info: TargetInfo) -> str:
    """Find or make the key for a target's environment: its name, with what sets it apart if that is taken."""
    first = targets.setdefault(name, info)
    if first == info:
        return name
    marks = [getattr(info, key) for key in ("version", "device", "cpu") if getattr(info, key) != getattr(first, key)]
    base = f"{name} ({', '.join(filter(None, marks)) or 'other setup'})"
    key, copy = base, 1
    while targets.setdefault(key, info) != info:
        copy += 1
        key = f"{base} {copy}"
    return key
