"""The summary that ends a run."""

import textwrap
from collections.abc import Iterable

from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from qconform.report import checkpoints, layers, summary, wording
from qconform.results.records import Results

_TONES = {"bad": "bold red", "warn": "yellow", "good": "bold green", "plain": ""}
#: A longer table of tensors would push the answer off the screen. The report has it.
_MOST_TENSORS = 30
_ROWS = {"": "bold", "deviates": "red", "not_run": "dim"}


def print_summary(results: Results, console: Console) -> None:
    for model in checkpoints.inspected(results):
        _print_model(model, console)
    cases = results.cases()
    if cases or not results.models:
        console.print(Text("\n").join(summary.lines(replace(results, results=cases), console.width)), soft_wrap=True)
    console.print(Text(wording.closing_line(results), style="bold"), soft_wrap=True)


def _print_model(model: layers.Model, console: Console) -> None:
    console.print(Text(model.title, "bold"), soft_wrap=True)
    for point in model.points():
        console.print(Text(_wrapped([point.headline], "", console), _TONES[point.tone]), soft_wrap=True)
        if point.details:
            console.print(Text(_wrapped(point.details, "  ", console)), soft_wrap=True)
    if model.inspection.checkpoint and len(model.layers) > _MOST_TENSORS:
        return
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
