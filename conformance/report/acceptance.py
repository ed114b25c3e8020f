"""What `accept` and `draft-known` accept, in words."""

from collections import defaultdict
from collections.abc import Iterator

from qconform.base.errors import counted
from qconform.base.files import listed
from qconform.report import wording
from qconform.results.baseline import Pin
from qconform.results.draft import Change, Draft

_KINDS = ("worse", "added", "better")


def describe_draft(drafted: Draft) -> Iterator[str]:
    """Changes of one kind, op, target and cause make one line, with their worst case. What is worse comes first."""
    for entry in drafted.entries:
        cause, where = ", ".join(listed(entry.cause)), ", ".join(listed(entry.target))
        yield f"new cause: {cause} in {', '.join(entry.op)} on {where} {entry.versions}"
    groups: dict[tuple[int, str, str, str], list[Change]] = defaultdict(list)
    for change in drafted.changes:
        result, now = change.result, Pin.of(change.result).describe()
        kind = 0 if change.worse or (change.before and not change.before.was_compared and result.is_new) else 2
        move = f"{change.before.describe()} -> {now}" if change.before else now
        groups[kind if change.before else 1, result.target, result.op, move].append(change)
    for (kind, target, op, move), changes in sorted(groups.items()):
        yield f"{_KINDS[kind]}: {op} on {target}, {counted(len(changes), 'case')}: {move}"
        worst = max(changes, key=lambda change: (change.result.error_size, change.result.mismatches))
        if detail := worst.worse or (
            worst.result.is_finding and (wording.extent(worst.result) or wording.difference(worst.result))
        ):
            yield f"  {worst.result.case}: {detail}"
    for result in drafted.refused:
        yield f"not accepted: {result.case} on {result.target}: no entry can name its cause"
