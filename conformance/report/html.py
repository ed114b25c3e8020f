"""The report: one HTML file that needs nothing else.

The scoreboard, the findings and the tables are plain HTML. Scripts draw the list of cases, a page at a time, and two
targets side by side.
"""

import itertools
from pathlib import Path

import jinja2
import msgspec

from qconform.base.errors import counted
from qconform.base.files import write_whole
from qconform.report import checkpoints, findings, page_data, tables, terms, wording
from qconform.results import gate
from qconform.results.records import Results

_TEMPLATES = Path(__file__).parent / "templates"


def write_html(results: Results, path: Path) -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(wording=wording, terms=terms, tables=tables, counted=counted)
    tiers = itertools.groupby(findings.findings(results), lambda finding: finding.tier)
    page = templates.get_template("report.html").render(
        run=results,
        decision=gate.decide(results),
        index=page_data.index(results),
        details=page_data.details(results),
        by_framework=tables.scoreboard(results, lambda result: result.framework),
        by_target=tables.scoreboard(results, lambda result: result.environment_key),
        tiers={tier: list(group) for tier, group in tiers},
        matrix=tables.matrix(results),
        dialects=tables.dialects(results),
        models=checkpoints.inspected(results),
        to_builtins=msgspec.to_builtins,
    )
    write_whole(path, page.encode(errors="replace"))
