"""The command line. Each command imports what it needs when it runs, so that `--help` stays quick."""

import sys
from typing import Annotated

import typer

from qconform.cli import diff, environments, inspect, listing, port, report, repro, run, vectors
from qconform.errors import UserError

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
app.add_typer(vectors.app, name="vectors")
app.add_typer(listing.app, name="list")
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
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="qconform")
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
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
