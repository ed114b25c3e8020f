"""The difference between two runs, in words."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from qconform.report import wording
from qconform.results.diff import KINDS, Change, Difference
from qconform.results.records import Result, Results


def describe_changes(difference: Difference, old: Results, new: Results) -> Iterator[str]:
    """Changes of one kind, op, target and cause make one entry, with their smallest case."""
    moves = {
        f"{wording.setting(old.targets[name])} -> {wording.setting(info)}": None
        for name, info in new.targets.items()
        if name in old.targets and wording.setting(old.targets[name]) != wording.setting(info)
    }
    yield from moves
    groups: dict[tuple[int, str, str, str], list[Change]] = defaultdict(list)
    for change in difference.changes:
        key = KINDS.index(change.kind), change.new.op, change.new.environment_key, _move(change.old, change.new)
        groups[key].append(change)
    for (kind, op, target, move), changes in sorted(groups.items()):
        example = min(changes, key=lambda change: max(change.old.elements, change.new.elements))
        yield f"\n{KINDS[kind]}: {op} on {target}, {len(changes)} case{'s' * (len(changes) > 1)}: {move}"
        yield f"  {example.new.case}"
        for label, result in (("before", example.old), ("now", example.new)):
            yield f"    {label}: {wording.difference(result) or result.verdict}"
    counts = Counter(change.kind for change in difference.changes)
    summary = ", ".join(f"{counts[kind]:,} {kind}" for kind in KINDS if counts[kind]) or "no change"
    yield f"\n{difference.compared:,} results compared: {summary}."
    if difference.only_new:
        yield f"Not compared: {difference.only_new:,} only in the new run."


def _move(old: Result, new: Result) -> str:
    gone, come = (sorted(set(a.explanation) - set(b.explanation)) for a, b in ((old, new), (new, old)))
    causes = [*(f"-{name}" for name in gone), *(f"+{name}" for name in come)]
    return f"{old.verdict} -> {new.verdict}" + (f" ({', '.join(causes)})" if causes else "")
