"""The report: one HTML file that needs nothing else."""

from pathlib import Path

import jinja2

from qconform.files import write_whole
from qconform.report import findings, wording
from qconform.report.terminal import closing_line
from qconform.results import Results


def write_html(results: Results, path: Path) -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html").render(
        run=results,
        summary=closing_line(results),
        findings=findings.findings(results),
        matrix=findings.matrix(results),
        tally=findings.tally,
        dialect=findings.dialect,
        wording=wording,
    )
    write_whole(path, page.encode(errors="replace"))
