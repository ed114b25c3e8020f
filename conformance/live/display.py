"""A comparison as a table of text, and as a page."""

import math
import textwrap
from collections.abc import Callable
from pathlib import Path

import jinja2

from qconform.adapters.live.contract import listed
from qconform.live.comparison import SUSPECT_BELOW, Comparison, Row, score

_HERE = Path(__file__).parent
_TITLES = {"weights": "Weights", "activations": "Activations", "shadow": "Shadow mode"}
#: A full bar, in decibels.
_BAR = 60
_WIDTH = 100


def _decibels(value: float | None) -> str:
    return "-" if value is None else "exact" if value == math.inf else f"{value:.1f}"


def _share(value: float | None) -> str:
    if not value:
        return "-" if value is None else "0%"
    return f"{value:.2%}" if value >= 1e-4 else "<0.01%"


def figures(comparison: Comparison) -> dict[str, Callable[[Row], str]]:
    """The columns of numbers, by heading."""
    shadow = {"alone dB": lambda row: _decibels(row.sqnr_alone), "input dB": lambda row: _decibels(row.input_sqnr)}
    return {
        "SQNR dB": lambda row: _decibels(row.sqnr),
        **(shadow if comparison.mode == "shadow" else {}),
        "max error": lambda row: f"{row.max_abs_error:.3g}",
        "cosine": lambda row: f"{row.cosine:.5f}",
        "clipped": lambda row: _share(row.clipped),
    }


def title(comparison: Comparison) -> str:
    count = comparison.batches
    batches = f", {count:,} batch{'es' * (count > 1)}" if count else ""
    return f"{_TITLES[comparison.mode]}: {comparison.framework}{batches}"


def summary(comparison: Comparison) -> str:
    """Where to look, and what to do next."""
    if not comparison.rows:
        return "Nothing could be compared."
    suspects, lowest = comparison.suspects(), min(comparison.rows, key=score)
    bar = f"{SUSPECT_BELOW:g} dB"
    rest = f" Not compared: {len(comparison.unmatched)}." if comparison.unmatched else ""
    if not suspects:
        least = "" if score(lowest) == math.inf else f" The lowest is {lowest.name}, at {score(lowest):.1f} dB."
        return f"No row is below {bar}.{least}{rest}"
    if comparison.mode == "activations":
        first = next(row for row in comparison.rows if row in suspects)
        return (
            f"The signal first falls below {bar} at layer {first.name}. Errors accumulate, so use compare_shadow "
            f"to see which layers add them.{rest}"
        )
    names = listed([row.name for row in suspects], 5)
    return f"Below {bar}: {names}. {_advice(comparison, lowest)}{rest}"


def _advice(comparison: Comparison, row: Row) -> str:
    if not math.isfinite(row.max_abs_error):
        return f"Layer {row.layer} has values that are not finite."
    if row.clipped and row.clipped >= 0.01:
        return f"Layer {row.layer} clips {_share(row.clipped)} of its values: check how its range was calibrated."
    if row.step and row.max_abs_error <= row.step:
        remedy = (
            "try a scale for each channel" if comparison.mode == "weights" else "narrow its range, or keep it in float"
        )
        return f"Layer {row.layer} only rounds, but its scale of {row.step:.3g} is too coarse: {remedy}."
    if comparison.mode == "weights":
        return f"If layer {row.layer} was not trained further, check that both models come from the same checkpoint."
    return (
        f"Check layer {row.layer} with compare_weights, and its range. If both are sound, suspect the kernel: "
        "`qconform inspect` checks a saved model's arithmetic."
    )


def _fused_with(row: Row) -> str:
    """Its float layers, without the part of their names that the row's own name gives."""
    parent = row.layer.rpartition(".")[0] + "."
    return " + ".join(name.removeprefix(parent[:-1]) if name.startswith(parent) else name for name in row.float_layers)


def table(comparison: Comparison) -> str:
    columns = figures(comparison)
    lines = [["", "layer", "kind", *columns]]
    for row in comparison.rows:
        flag = "!" if score(row) < SUSPECT_BELOW else ""
        lines.append([flag, row.name, row.kind, *(read(row) for read in columns.values())])
    widths = [max(1, *map(len, column)) for column in zip(*lines, strict=True)]
    text = [title(comparison), ""]
    for cells in lines if comparison.rows else ():
        padded = [cell.ljust(widths[at]) if at < 3 else cell.rjust(widths[at]) for at, cell in enumerate(cells)]
        text.append(padded[0] + " " + "  ".join(padded[1:]))
    if comparison.unmatched:
        text += ["", "Not compared:"]
        for reason, layers in by_reason(comparison).items():
            text += textwrap.wrap(
                f"{', '.join(layers)}: {reason}", _WIDTH, initial_indent="  ", subsequent_indent="    "
            )
    text.append("")
    for paragraph in (*comparison.notes, summary(comparison)):
        text += textwrap.wrap(paragraph, _WIDTH)
    return "\n".join(text)


def by_reason(comparison: Comparison) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for entry in comparison.unmatched:
        grouped.setdefault(entry.reason, []).append(entry.layer)
    return grouped


def page(comparison: Comparison) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([_HERE, _HERE.parent / "report" / "templates"]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("comparison.html").render(
        comparison=comparison,
        title=title(comparison),
        summary=summary(comparison),
        figures=figures(comparison),
        unmatched=by_reason(comparison),
        is_suspect=lambda row: score(row) < SUSPECT_BELOW,
        bar=lambda row: round(100 * min(max(score(row) / _BAR, 0), 1)),
        full_bar=_BAR,
        float_layers=_fused_with,
        threshold=SUSPECT_BELOW,
    )
