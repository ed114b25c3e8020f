"""The cases of a run, in a bounded number of lines. The report has the rest."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from qconform.base.errors import counted
from qconform.report import terms, wording
from qconform.report.findings import Finding, Kind, findings
from qconform.report.tables import scoreboard
from qconform.results.records import Results, SweepResult

#: Of 80. The gate's decision and its reasons take the others.
_LINES = 70
#: With more targets, the scoreboard has a line a framework.
_MOST_TARGETS = 12
_MOST_KNOWN = 10
_MOST_NOTES = 4
_STYLES: dict[Kind, str] = {"failure": "magenta", "convention": "yellow"}

Lines = list[Text]


def lines(results: Results, width: int) -> Lines:
    scores, notes = _scoreboard(results, width), list(_notes(results))
    found = findings(results)
    notes += _next_steps(found, results)
    room = _LINES - len(scores) - len(notes)
    sweeps = [Text(wording.sweep(r)) for r in results.results if isinstance(r, SweepResult) and r.elements]
    return [*scores, *_findings(found, results, width, room), Text(), *sweeps, *notes]


def _scoreboard(results: Results, width: int) -> Lines:
    scores = scoreboard(results, lambda result: result.environment_key)
    if len(scores) > _MOST_TARGETS:
        scores = scoreboard(results, lambda result: result.framework)
    if not scores:
        return []
    rows = [["", *wording.SCORE_HEADERS], *map(wording.score, scores)]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    header, *body = ("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)
    legend = textwrap.wrap(terms.SCOREBOARD, width) if len({score.compared for score in scores}) > 1 else []
    return [Text(header, "bold"), *map(Text, body), *(Text(line, "dim") for line in legend)]


def _findings(found: Sequence[Finding], results: Results, width: int, room: int) -> Lines:
    """All in full if they fit. Otherwise what is new has the room, and the worst of the rest get a line each."""
    full = [_in_full(finding, results, width) for finding in found[:room]]
    if sum(map(len, full)) <= room:
        return [line for block in full for line in block]
    new = [finding for finding in found if finding.new]
    shown: Lines = []
    while new and len(shown) + len(full[0]) + min(len(new) + 2, room // 3) <= room:
        shown += full.pop(0)
        new.pop(0)
    shown += _briefly("More that is new:", new, room - len(shown), width)
    for status in dict.fromkeys(finding.status for finding in found if not finding.new):
        title = f"{status.capitalize()}, with the most harmful first:"
        group = [finding for finding in found if finding.status == status]
        shown += _briefly(title, group, min(room - len(shown), _MOST_KNOWN + 3), width)
    return shown


def _briefly(title: str, found: Sequence[Finding], room: int, width: int) -> Lines:
    if not found or room < 3:
        return []
    rows = [Text(), Text(title, "bold")]
    for finding in found[: room - 3]:
        name = Text(finding.name, _STYLES.get(finding.kind, "red"))
        where = f" on {', '.join(finding.frameworks)}"
        where *= where not in finding.name
        rows.append(Text.assemble(f"  {finding.kind} ", name, where, f": {wording.brief_harm(finding)}"))
        rows[-1].truncate(width, overflow="ellipsis")
    left = len(found) - (room - 3)
    return [*rows, Text(f"  and {left:,} more, in the report")] if left > 0 else rows


def _in_full(finding: Finding, results: Results, width: int) -> Lines:
    example = finding.example
    facts: list[str] = [finding.kind] * (finding.kind not in ("lost", "unexplained", "failure"))
    facts += [counted(len(finding.results), "result"), finding.status.upper() if finding.new else finding.status]
    details = [
        f"{finding.description} {finding.advice}".strip(),
        "; ".join(filter(None, [f"on {', '.join(finding.targets)}", wording.harm(finding)])),
        f"{example.case} on {example.environment_key}: {wording.difference(example)}",
        f"for {wording.inputs(example)}" * bool(example.inputs),
        *wording.doubts(example),
        *(f"source: {source}" for source in finding.sources),
    ]
    wrapper = textwrap.TextWrapper(width, "  ", "  ", break_on_hyphens=False, break_long_words=False, max_lines=4)
    command = wording.command(example, results.info(example)) if finding.new else ""
    return [
        Text(),
        Text.assemble((finding.name, f"bold {_STYLES.get(finding.kind, 'red')}"), f" ({', '.join(facts)})"),
        *(Text(line) for detail in details for line in wrapper.wrap(detail)),
        *[Text(f"  reproduce: {command}")] * bool(command),
    ]


def _notes(results: Results) -> Iterator[Text]:
    reasons = dict.fromkeys(r.message for r in results.results if r.verdict == "not_run" and not r.worse)
    groups: dict[str, Iterable[str]] = {"Not run": reasons, "Known deviation that did not occur": results.stale}
    for title, group in groups.items():
        notes = list(group)
        for note in notes[:_MOST_NOTES]:
            yield from map(Text, f"{title}: {note}".splitlines()[:2])
        if len(notes) > _MOST_NOTES:
            yield Text(f"{title}: {len(notes) - _MOST_NOTES:,} more, in the report")


def _next_steps(found: Sequence[Finding], results: Results) -> Iterator[Text]:
    if any(finding.new for finding in found):
        yield Text("Next: the report has every case. To accept what is new, see `qconform draft-known --help`.")
    elif len(found) > _MOST_KNOWN:
        example = found[0].example
        yield Text("Next: the report has every finding, with an example. To see the first on its own:")
        yield Text(f"  {wording.command(example, results.info(example))}")
