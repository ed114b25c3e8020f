"""Collecting results as they arrive, so that a run that is cut off keeps what it finished."""

import contextlib
import importlib.metadata
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from qconform import outcome
from qconform.errors import UserError
from qconform.files import make_folder, remove_drafts
from qconform.known import Known
from qconform.merge import keyed_by_setup
from qconform.results import Result, Results, TargetInfo, read_results, write_results

#: A checkpoint rewrites the whole file, so the pause after it grows with what it cost.
_SHORTEST_PAUSE = 1.0
_PAUSE_PER_SECOND_OF_WORK = 100


def hold(folder: Path) -> contextlib.AbstractContextManager[object]:
    """Make an output folder and keep other runs out of it, until the `with` block ends."""
    make_folder(folder)
    lock = FileLock(folder / ".lock", thread_local=False)
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"{folder}: another run is writing here; wait for it, or choose another --out") from None
    except OSError as error:
        raise UserError(f"{folder}: cannot write here: {error.strerror}; choose another --out") from None
    remove_drafts(folder)
    return held


def earlier_run(folder: Path) -> Results | None:
    """What `--resume` can start from. Another release may judge otherwise, so its results are not reused."""
    if not (folder / "results.json").exists():
        return None
    results = read_results(folder)
    return results if results.qconform == importlib.metadata.version("qconform") else None


class Recorder:
    """Holds the output folder against other runs, and rewrites `results.json`, marked incomplete, as it goes."""

    def __init__(self, folder: Path, known: Known, earlier: Results | None = None) -> None:
        """The results of `earlier`, a run that is being resumed, stay in the file until this one is complete."""
        self._held = contextlib.ExitStack()
        self._held.enter_context(hold(folder))
        self._path = folder / "results.json"
        self._known = known
        self._earlier = [(result, earlier.info(result)) for result in earlier.results] if earlier else []
        self._recorded: list[tuple[Result, TargetInfo]] = []
        self._ended = threading.Event()
        self._writer = threading.Thread(target=self._write_checkpoints, daemon=True)
        self._writer.start()

    def __len__(self) -> int:
        return len(self._recorded)

    def record(self, result: Result, info: TargetInfo) -> None:
        """Any thread may call this."""
        self._recorded.append((result, info))

    def _assemble(self, recorded: Sequence[tuple[Result, TargetInfo]], complete: bool) -> Results:
        if self._earlier and not complete:
            latest = {(result.case, result.target): (result, info) for result, info in (*self._earlier, *recorded)}
            recorded = list(latest.values())
        return outcome.assemble(*keyed_by_setup(recorded), complete=complete)

    def _write_checkpoints(self) -> None:
        written, pause = 0, _SHORTEST_PAUSE
        while not self._ended.wait(pause):
            if len(self._recorded) > written:
                started, recorded = time.thread_time(), list(self._recorded)
                with contextlib.suppress(UserError):  # a full disk is reported once, by the final write
                    write_results(self._assemble(recorded, complete=False), self._path)
                    written = len(recorded)
                pause = max(_SHORTEST_PAUSE, (time.thread_time() - started) * _PAUSE_PER_SECOND_OF_WORK)

    def finish(self, expected: int) -> Results:
        """Stop the checkpoints and return the run."""
        self._ended.set()
        self._writer.join()
        results = self._assemble(self._recorded, complete=len(self._recorded) >= expected)
        results.stale = outcome.stale(results, self._known)
        return results

    def close(self) -> None:
        """Let other runs have the folder."""
        self._held.close()
