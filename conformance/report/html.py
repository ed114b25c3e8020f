"""The report: one HTML file that needs nothing else.

Findings, the matrix and the dialects are plain HTML. The list of cases is drawn by a script, a page at a time,
from a table in which each distinct value is stored once.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from qconform.base.files import write_whole
from qconform.report import findings, layers, wording
from qconform.results import gate
from qconform.results.records import VERDICTS, LayerResult, ModelResult, Result, Results

_TEMPLATES = Path(__file__).parent / "templates"


def _abridged(value: Any) -> Any:
    """A real layer has a scale for each of a thousand channels."""
    return [*value[:4], f"and {len(value) - 4} more"] if isinstance(value, list) and len(value) > 32 else value


def _columns(results: Results) -> dict[str, Callable[[Result], Any]]:
    def command(result: Result) -> tuple[str, str, str]:
        return wording.command(result, results.info(result)).partition(" --target ")

    return {
        "case": lambda result: result.case,
        "op": lambda result: result.op,
        "target": lambda result: result.environment_key,
        "verdict": lambda result: result.verdict,
        "status": lambda result: (
            f"same as {result.same_as}" if result.same_as else "new" if result.is_new else "known" * result.known
        ),
        "causes": lambda result: [name for _, name, _, _ in findings.causes_of(result, results)],
        "explanation": lambda result: result.explanation,
        "native": lambda result: result.native,
        "partial": lambda result: bool(result.unchecked),
        "extent": wording.extent,
        "difference": lambda result: wording.difference(result) if result.worst else result.message,
        "bound": wording.bound,
        "notes": lambda result: [
            *wording.flaws(result),
            *wording.caveats(result),
            *(f"known: {text}" for text in result.known_reasons),
        ],
        "api": lambda result: result.api,
        "params": lambda result: {name: _abridged(value) for name, value in result.params.items() if value is not None},
        "metrics": lambda result: result.metrics if isinstance(result, ModelResult | LayerResult) else {},
        "plots": lambda result: result.plots,
        "stderr": lambda result: result.stderr,
        "commandHead": lambda result: command(result)[0],
        "commandTail": lambda result: "".join(command(result)[1:]),
    }


def _data(results: Results) -> Markup:
    table = {}
    for name, read in _columns(results).items():
        distinct: dict[bytes, int] = {}
        rows = [distinct.setdefault(msgspec.json.encode(read(result)), len(distinct)) for result in results.results]
        table[name] = {"values": [msgspec.Raw(value) for value in distinct], "rows": rows}
    environments = {name: wording.environment(info) for name, info in results.targets.items()}
    document = {"table": table, "causes": results.causes, "environments": environments}
    # Nothing in a case name or a framework's message may end the script element.
    return Markup(msgspec.json.encode(document).decode().replace("<", "\\u003c"))


def write_html(results: Results, path: Path) -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    matrix = findings.matrix(results)
    page = templates.get_template("report.html").render(
        run=results,
        decision=gate.decide(results),
        data=_data(results),
        findings=findings.findings(results),
        matrix=matrix,
        dialects=findings.dialects(results),
        models=layers.models(results),
        verdicts=VERDICTS,
        tally=findings.tally,
        wording=wording,
        to_builtins=msgspec.to_builtins,
    )
    write_whole(path, page.encode(errors="replace"))
