"""`qconform report` and `qconform draft-known`: what is made from results files alone."""

from pathlib import Path
from typing import Annotated

import typer

from qconform import defaults
from qconform.cli import options


def report(
    results: Annotated[list[Path], typer.Argument(metavar="RESULTS...", help="Results files, or their folders.")],
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="Receives results.json, report.html, summary.md, junit.xml, results.csv."),
    ] = defaults.OUT / "merged",
    known: options.KnownFiles = None,
) -> None:
    """Merge results, and write them as HTML, Markdown, JUnit XML and CSV. Exits as `run` does."""
    from qconform.cli.display import conclude
    from qconform.known import Known
    from qconform.merge import merge
    from qconform.outcome import shortfall
    from qconform.recorder import hold
    from qconform.report.exports import write_exports
    from qconform.results import find_results, read_results

    # What an earlier merge left below a named folder is no input: its results would outlive their runs.
    own = (out / "results.json").resolve()
    files = [file for path in results for file in find_results(path) if file == path or file.resolve() != own]
    merged = merge([read_results(file) for file in files or results], Known(known or []))
    with hold(out):
        write_exports(merged, out)
        conclude(merged, out, shortfall(merged))


def draft_known(
    results: Annotated[Path, typer.Argument(metavar="RESULTS", help="A results file, or its folder.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A new file. Default: standard output.")] = None,
    versions: Annotated[
        str | None, typer.Option(metavar="RANGE", help="The versions to accept, such as '*'. Default: those that ran.")
    ] = None,
) -> None:
    """Draft a known-deviations file that accepts what is new in a run."""
    from qconform.draft import draft
    from qconform.files import write_new
    from qconform.results import read_results

    text = draft(read_results(results), versions)
    if out is None:
        print(text, end="")
    else:
        write_new(out, text.encode())
        print(f"Wrote {text.count('[[known]]')} entries to {out}. Review them, then pass the file with --known.")
