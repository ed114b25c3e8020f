"""`qconform report`."""

from pathlib import Path
from typing import Annotated

import typer

from qconform import defaults
from qconform.cli import options


def report(
    results: Annotated[list[Path], typer.Argument(metavar="RESULTS...", help="Results files, or their folders.")],
    out: options.Out = defaults.OUT / "merged",
) -> None:
    """Merge results files into one, with one report. Exits as `run` does."""
    from qconform.cli.display import conclude
    from qconform.merge import merge
    from qconform.outcome import shortfall
    from qconform.results import find_results, read_results

    merged = merge([read_results(file) for path in results for file in find_results(path)])
    conclude(merged, out, shortfall(merged))
