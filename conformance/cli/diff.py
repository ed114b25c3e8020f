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
    from qconform.cli.display import leave, say
    from qconform.report.changes import describe_changes
    from qconform.results import gate
    from qconform.results.diff import compare
    from qconform.results.stored import read_results

    before, after = read_results(old), read_results(new)
    difference = compare(before, after)
    say("\n".join(describe_changes(difference, before, after)))
    doubts = [f"{old}: the run is incomplete; finish it with --resume"] * (not before.complete)
    leave(gate.decide(after, difference.regressions, [*doubts, *difference.doubts]))
