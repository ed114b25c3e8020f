"""What commands print while they work and when they end."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NoReturn

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, Task, TextColumn, TimeElapsedColumn
from rich.segment import Segment

from qconform.adapters.worker.loaded import Stamps
from qconform.base.errors import UserError
from qconform.base.privacy import printable
from qconform.report.terminal import print_summary
from qconform.results import gate
from qconform.results.records import Results
from qconform.run.out_folder import REPORT, OutFolder

_SECONDS_BETWEEN_LINES = 30


class _Screen(Console):
    """Text from a model or a results file may hold codes that a terminal would obey."""

    def render(self, *arguments: Any, **options: Any) -> Iterable[Segment]:
        for segment in super().render(*arguments, **options):
            yield segment if segment.control else segment._replace(text=printable(segment.text))


def console(*, stderr: bool = False) -> Console:
    """Prints text as it is. A log has no width, so it gets a generous one."""
    screen = _Screen(stderr=stderr, markup=False, highlight=False, emoji=False)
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
    """Yields the function that counts so many more results, and says what they were. A log gets lines, not a bar."""
    screen = console(stderr=True)
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as progress:
        task, ended = progress.add_task("starting", total=total), threading.Event()
        if not screen.is_terminal:
            threading.Thread(target=_log_progress, args=(progress.tasks[0], screen, ended), daemon=True).start()
        try:
            yield lambda count, description: progress.update(task, advance=count, description=description)
        finally:
            ended.set()


def _log_progress(task: Task, screen: Console, ended: threading.Event) -> None:
    while not ended.wait(_SECONDS_BETWEEN_LINES):
        done = f"{task.completed:,.0f} of {task.total:,.0f} ({task.percentage:.0f}%)"
        screen.print(f"{timedelta(seconds=round(task.elapsed or 0))}  {done}  {task.description}", soft_wrap=True)


def conclude(results: Results, folder: OutFolder, loaded: Mapping[str, Stamps] | None = None) -> NoReturn:
    """Write the files, print the summary, and exit with the gate's status."""
    try:
        folder.save(results, loaded)
    finally:  # with a full disk, the summary is all that is left of the last results
        print_summary(results, console())
    leave(gate.decide(results), f"Report: {folder.path / REPORT}")


def leave(decision: gate.Decision, last_line: str = "") -> NoReturn:
    shown = decision.reasons if decision.status == 1 else []
    say("\n".join(filter(None, [decision.headline, *(f"  {reason}" for reason in shown), last_line])))
    if decision.status == 2:
        raise UserError("\n       ".join(decision.reasons))
    raise typer.Exit(decision.status)
