"""`qconform diff`."""

from pathlib import Path
from typing import Annotated

import typer


def diff(
    old: Annotated[Path, typer.Argument(help="The earlier results file, or its folder.")],
    new: Annotated[Path, typer.Argument(help="The later one.")],
) -> None:
    """Show what broke, was fixed or changed dialect between two runs.

    Exits 1 on a regression: a worse verdict, a new fault, a larger unexplained error, or a case that no longer
    runs. Known deviations play no part.
    """
    from qconform.diff import REGRESSIONS, compare
    from qconform.errors import UserError
    from qconform.report.changes import describe_changes
    from qconform.results import read_results

    before, after = read_results(old), read_results(new)
    difference = compare(before, after)
    print("\n".join(describe_changes(difference, before, after)))
    if any(change.kind in REGRESSIONS for change in difference.changes):
        raise typer.Exit(1)
    if not after.complete:
        raise UserError(f"{new}: the run is incomplete, so it may hide a regression; finish it with --resume")
