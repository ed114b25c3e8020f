"""The summary that ends a run."""

import textwrap
from collections.abc import Iterable

from msgspec.structs import replace
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from qconform.report import layers, wording
from qconform.report.findings import Finding, findings, matrix, tally
from qconform.results.records import BROKE, PASSED, Result, Results, SweepResult

_STYLES = {"lost": "red", "fault": "red", "unexplained": "red", "failure": "magenta", "convention": "yellow"}
_MARKS = (
    (PASSED, "ok", "green"),
    (("convention",), "c", "yellow"),
    (("deviates",), "D", "red"),
    (BROKE, "E", "magenta"),
)
_TONES = {"bad": "bold red", "warn": "yellow", "good": "bold green", "plain": ""}
_ROWS = {"": "bold", "deviates": "red", "not_run": "dim"}
_MOST_IN_FULL = 30
_LEGEND = "ok: exact or close   c: convention   D: deviates   E: error, crash or timeout   *: not native"


def print_summary(results: Results, console: Console) -> None:
    for model in layers.models(results):
        _print_model(model, console)
    cases = results.cases()
    if cases or not results.models:
        _print_cases(replace(results, results=cases), console)
    console.print(Text(wording.closing_line(results), style="bold"), soft_wrap=True)


def _print_model(model: layers.Model, console: Console) -> None:
    console.print(Text(model.title, "bold"), soft_wrap=True)
    for point in model.points():
        console.print(Text(_wrapped([point.headline], "", console), _TONES[point.tone]), soft_wrap=True)
        if point.details:
            console.print(Text(_wrapped(point.details, "  ", console)), soft_wrap=True)
    rows = [model.headers, *model.rows()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = Text()
    for row, verdict in zip(rows, ["", *(layer.verdict for layer in model.layers)], strict=True):
        cells = [
            cell.ljust(width) if 1 <= at <= 3 else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row[:-1], widths, strict=False))
        ]
        lines.append("\n" + "  ".join([*cells, row[-1]]).rstrip(), _ROWS.get(verdict))
    console.print(lines + "\n", soft_wrap=True)


def _wrapped(lines: Iterable[str], indent: str, console: Console) -> str:
    wrapper = textwrap.TextWrapper(console.width, indent, "  ", break_on_hyphens=False, break_long_words=False)
    return "\n".join(map(wrapper.fill, filter(None, lines)))


def _print_cases(results: Results, console: Console) -> None:
    present = [name for name, info in results.targets.items() if not info.missing or _ran(results, name)]
    if present:
        for table in _tables(results, present, console.width):
            console.print(table)
        console.print(_LEGEND, style="dim")
    found = findings(results)
    brief = [finding for finding in found if not finding.new] if len(found) > _MOST_IN_FULL else []
    for status in dict.fromkeys(finding.status for finding in brief):
        console.print(f"\n{'Known causes' if status == 'known' else status.capitalize()}; the report has each in full:")
        for finding in (finding for finding in brief if finding.status == status):
            _print_briefly(finding, console)
    for finding in found:
        if finding.new or not brief:
            console.print()
            _print_finding(finding, results, console)
    console.print()
    for result in results.results:
        if isinstance(result, SweepResult) and result.elements:
            console.print(Text(wording.sweep(result)), soft_wrap=True)
    for reason in dict.fromkeys(r.message for r in results.results if r.verdict == "not_run" and not r.worse):
        console.print(Text(f"Not run: {reason}"))
    for entry in results.stale:
        console.print(Text(f"Known deviation that did not occur: {entry}"))


def _ran(results: Results, target: str) -> bool:
    return any(result.environment_key == target and result.verdict != "not_run" for result in results.results)


def _cell(results: list[Result]) -> Text:
    counts = tally(results)
    parts = [
        Text(f"{total}{mark}", style)
        for verdicts, mark, style in _MARKS
        if (total := sum(count for verdict, count in counts.items() if verdict in verdicts))
    ]
    if not parts:
        return Text("unsupported" if set(counts) == {"unsupported"} else "not run", "dim")
    return Text(" ").join(parts) + ("" if all(result.native for result in results) else "*")


def _tables(results: Results, targets: list[str], width: int) -> Iterable[Table]:
    """Targets down and ops across, in as many tables as the terminal's width needs."""
    columns = {op: [_cell(row.get(target, [])) for target in targets] for op, row in matrix(results).items()}
    groups: list[list[str]] = []
    room = 0
    for op, cells in columns.items():
        needed = max(len(op), *map(len, cells)) + 3
        if needed > room:
            groups.append([])
            room = width - max(map(len, targets))
        groups[-1].append(op)
        room -= needed
    for ops in groups:
        table = Table("", *ops, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for row, target in enumerate(targets):
            cells = [columns[op][row] for op in ops]
            if len(groups) == 1 or any(cell.plain != "unsupported" for cell in cells):
                table.add_row(Text(target), *cells)
        yield table


def _print_briefly(finding: Finding, console: Console) -> None:
    names = ", ".join(dict.fromkeys(result.target.partition("/")[0] for result in finding.results))
    name = Text(finding.name, _STYLES[finding.kind])
    console.print(
        Text.assemble(f"  {finding.kind:11} ", name, f": {len(finding.results):,} on {names}"), soft_wrap=True
    )


def _print_finding(finding: Finding, results: Results, console: Console) -> None:
    count = len(finding.results)
    status = finding.status.upper() if finding.new else finding.status
    kind = f"{finding.kind}, " if finding.kind in ("fault", "convention") else ""
    title = Text(finding.name, f"bold {_STYLES[finding.kind]}")
    console.print(Text.assemble(title, f" ({kind}{count:,} result{'s' * (count > 1)}, {status})"))
    example = finding.example
    lines = [
        f"{finding.description} {finding.advice}".strip(),
        f"on {', '.join(finding.targets)}",
        f"{example.case} on {example.environment_key}: {wording.difference(example)}",
    ]
    if (
        example.alternatives
        or example.contradicted
        or example.worse
        or example.gross
        or not example.native
        or (example.worst and example.message)
    ):
        lines += wording.caveats(example)
    console.print(Text(_wrapped(lines, "  ", console)), soft_wrap=True)
    if finding.new:
        console.print(Text(f"  reproduce: {wording.command(example, results.info(example))}"), soft_wrap=True)
