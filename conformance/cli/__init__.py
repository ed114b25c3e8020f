"""The command line. Each command imports what it needs when it runs, so that `--help` stays quick."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from qconform.base import defaults
from qconform.base.errors import UserError
from qconform.cli import adapter, diff, environments, inspect, listing, port, report, repro, run, schema, vectors

app = typer.Typer(
    help="Check how frameworks compute quantization, and see why they differ.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(run.run)
app.command()(report.report)
app.command()(inspect.inspect)
app.command()(diff.diff)
app.command()(port.port)
app.command()(repro.repro)
app.command()(report.draft_known)
app.command()(report.accept)
app.add_typer(vectors.app, name="vectors")
app.add_typer(listing.app, name="list")
app.command()(adapter.describe)
app.command()(adapter.draft_adapter)
app.command()(schema.schema)
app.command()(environments.bundle)
app.command()(environments.clean)


def _print_version(wanted: bool) -> None:
    if wanted:
        import importlib.metadata

        print(importlib.metadata.version("qconform"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
    extend: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Add the ops and conventions of this file, as naming it as a target does."),
    ] = None,
) -> None:
    from qconform.extensions import loading

    loading.load_installed()
    for path in extend or []:
        loading.load_named(path)


def _note_bad_usage(words: list[str]) -> None:
    """The command never began, and its `--out` must not go on showing the run before."""
    import argparse
    import contextlib

    from qconform.run.out_folder import RESULTS, OutFolder, is_ours

    command = " ".join(words[: 1 + (words[:1] == ["vectors"])])
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--out", nargs="?", type=Path, default=defaults.OUT / ("merged" * (command == "report")))
    given, others = parser.parse_known_args(words)
    if command in ("run", "inspect", "report", "vectors check") and given.out and is_ours(given.out / RESULTS):
        is_an_input = any(
            Path(word).resolve() in (given.out.resolve(), (given.out / RESULTS).resolve()) for word in others
        )
        with contextlib.suppress(UserError), contextlib.nullcontext() if is_an_input else OutFolder(given.out):
            raise UserError(f"`qconform {command}` was given arguments that it does not take")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="qconform")
    except SystemExit as ended:
        if ended.code == 2:
            _note_bad_usage(sys.argv[1:])
        raise
    except UserError as error:
        from qconform.base.privacy import printable

        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except Exception as error:  # Python would exit 1, which here means that a framework deviates
        import errno
        import traceback

        if isinstance(error, MemoryError) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            print(f"error: out of memory or disk space ({error}); free some, or run fewer cases", file=sys.stderr)
            sys.exit(2)
        traceback.print_exc()
        print("error: this is a bug in qconform; please report it with the lines above", file=sys.stderr)
        sys.exit(2)
