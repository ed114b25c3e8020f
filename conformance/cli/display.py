"""What commands print while they work and when they end."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from qconform import outcome
from qconform.errors import UserError
from qconform.report.terminal import print_summary
from qconform.results import Results


def console(*, stderr: bool = False) -> Console:
    """Prints text as it is. A log has no width, so it gets a generous one."""
    screen = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not screen.is_terminal:
        screen.width = max(screen.width, 120)
    return screen


def say(text: str) -> None:
    console().print(text, soft_wrap=True)


@contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C, or the SIGTERM with which a CI job is cancelled, ends the block and lets the command finish."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        say("Interrupted. Add --resume to go on from here.")
    finally:
        signal.signal(signal.SIGTERM, earlier)


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[float, str], None]]:
    """Yields the function that counts so many more steps, and says what they were."""
    screen = console(stderr=True)
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as progress:
        task = progress.add_task("starting", total=total)
        yield lambda steps, description: progress.update(task, advance=steps, description=description)


def conclude(results: Results, out: Path, problem: str) -> NoReturn:
    """Write the files, print the summary, and exit with the run's status."""
    try:
        outcome.save(results, out)
    finally:  # with a full disk, the summary is all that is left of the last results
        print_summary(results, console())
    say(f"Report: {out / 'report.html'}")
    if problem:
        raise UserError(problem)
    raise typer.Exit(int(results.failed))
