"""`qconform report`, `draft-known` and `accept`: what is made from results files alone."""

from pathlib import Path
from typing import Annotated

import typer

from qconform.base import defaults
from qconform.cli import options

OneRun = Annotated[Path, typer.Argument(metavar="RESULTS", help="A results file, or its folder.")]
Versions = Annotated[
    str | None,
    typer.Option("--versions", metavar="RANGE", help="The versions to accept, such as '*'. Default: those that ran."),
]


def report(
    results: Annotated[list[Path], typer.Argument(metavar="RESULTS...", help="Results files, or their folders.")],
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="Receives results.json, report.html, summary.md, junit.xml, results.csv."),
    ] = defaults.OUT / "merged",
    known: options.KnownFiles = None,
) -> None:
    """Merge results, and write them as HTML, Markdown, JUnit XML and CSV. Exits as `run` does."""
    import contextlib

    from qconform.cli.display import conclude
    from qconform.results.known import Known
    from qconform.results.stored import read_results
    from qconform.run.out_folder import RESULTS, OutFolder, find_results
    from qconform.run.stale import merged_with_stale

    files = find_results(results, out)
    with contextlib.ExitStack() as stack:
        folder = OutFolder(out, exports=True)
        if is_apart := (out / RESULTS).resolve() not in map(Path.resolve, files):
            stack.enter_context(folder)
        merged = merged_with_stale([read_results(file) for file in files], Known(known or []))
        conclude(merged, folder if is_apart else stack.enter_context(folder))


def draft_known(
    results: OneRun,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A new file. Default: standard output.")] = None,
    versions: Versions = None,
) -> None:
    """Draft a file of known deviations that accepts a run, and nothing worse."""
    import io
    import sys

    from qconform.base.errors import counted
    from qconform.base.files import write_new
    from qconform.results.draft import draft
    from qconform.results.stored import read_results

    drafted = draft(read_results(results), versions)
    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # as TOML is
        print(drafted.text, end="")
    else:
        write_new(out, drafted.text.encode(), "update it with `qconform accept`, or name another file with --out")
        entries, pins = counted(len(drafted.entries), "known deviation"), counted(len(drafted.changes), "result")
        print(f"Wrote {entries} and a baseline of {pins} to {out}. Review them, then pass the file with --known.")


def accept(
    results: OneRun,
    known: Annotated[Path, typer.Option("--known", metavar="FILE", help="The file to update, or to create.")],
    versions: Versions = None,
) -> None:
    """Make a run the new baseline, and print what that accepts. Your entries and their reasons stay."""
    from qconform.base.files import make_folder, write_whole
    from qconform.cli.display import say
    from qconform.report.acceptance import describe_draft
    from qconform.results.draft import draft
    from qconform.results.stored import read_results

    drafted = draft(read_results(results), versions, known if known.exists() else None)
    for line in describe_draft(drafted):
        say(line)
    if not drafted.entries and not drafted.changes:
        say(f"Nothing to accept: {known} has these results already.")
        return
    make_folder(known.parent)
    write_whole(known.resolve(), drafted.text.encode())
    say(f"Updated {known}." + " Review its new entries." * bool(drafted.entries))
