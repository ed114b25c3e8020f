"""Collecting results as they arrive, so that a run that is cut off keeps what it finished."""

import contextlib
import threading
import time
from pathlib import Path

from filelock import FileLock, Timeout

from qconform import outcome
from qconform.errors import UserError
from qconform.files import make_folder
from qconform.known import Known
from qconform.results import Result, Results, TargetInfo, write_results

#: A checkpoint rewrites the whole file, so the pause after it grows with what it cost.
_SHORTEST_PAUSE = 1.0
_PAUSE_PER_SECOND_OF_WORK = 50


class Recorder:
    """Holds the output folder against other runs, and rewrites `results.json`, marked incomplete, as it goes."""

    def __init__(self, folder: Path, known: Known) -> None:
        make_folder(folder)
        self._lock = FileLock(folder / ".lock", thread_local=False)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"{folder}: another run is writing here; wait for it, or choose another --out") from None
        except OSError as error:
            raise UserError(f"{folder}: cannot write here: {error.strerror}; choose another --out") from None
        self._path = folder / "results.json"
        self._known = known
        self._results: list[Result] = []
        self._targets: dict[str, TargetInfo] = {}
        self._ended = threading.Event()
        self._writer = threading.Thread(target=self._write_checkpoints, daemon=True)
        self._writer.start()

    def __len__(self) -> int:
        return len(self._results)

    def record(self, result: Result, info: TargetInfo) -> None:
        """Any thread may call this."""
        self._targets[result.target] = info
        self._results.append(result)

    def _write_checkpoints(self) -> None:
        written, pause = 0, _SHORTEST_PAUSE
        while not self._ended.wait(pause):
            if len(self._results) > written:
                started, results = time.thread_time(), list(self._results)
                with contextlib.suppress(UserError):  # a full disk is reported once, by the final write
                    write_results(outcome.assemble(results, dict(self._targets), complete=False), self._path)
                written = len(results)
                pause = max(_SHORTEST_PAUSE, (time.thread_time() - started) * _PAUSE_PER_SECOND_OF_WORK)

    def finish(self, expected: int) -> Results:
        """Stop the checkpoints and return the run. The folder is held until the process ends."""
        self._ended.set()
        self._writer.join()
        results = outcome.assemble(self._results, self._targets, complete=len(self._results) >= expected)
        results.stale = outcome.stale(results, self._known)
        return results
