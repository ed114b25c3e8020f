"""Telling a worker that hangs from one that a busy machine has kept waiting."""

import contextlib
import sys
import time

import psutil

#: A worker that is asleep at so many looks in a row is waiting for something other than a CPU.
_LOOKS_ASLEEP = 5
_WAITING = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP, psutil.STATUS_STOPPED)


class Deadline:
    """One call's limit. Once it has passed on the clock, the call goes on only while it is owed CPU time."""

    def __init__(self, pid: int, seconds: float) -> None:
        self._pid, self._seconds, self._started = pid, seconds, time.monotonic()
        self._cpu_at_first_look: float | None = None
        self._asleep = 0
        self.passed = False

    def look(self) -> bool:
        """Whether the call is to be ended. Ask a few times a second."""
        elapsed = time.monotonic() - self._started
        if self._cpu_at_first_look is None:  # most calls are over before it
            self._cpu_at_first_look = _usage(self._pid)[0]
        if elapsed >= self._seconds:
            cpu, wants_more = _usage(self._pid)
            self._asleep = 0 if wants_more else self._asleep + 1
            self.passed = (
                cpu - self._cpu_at_first_look >= self._seconds
                or self._asleep >= _LOOKS_ASLEEP
                or elapsed >= 20 * self._seconds + 30
            )
        return self.passed


def _usage(pid: int) -> tuple[float, bool]:
    """The CPU seconds of a process and all below it, and whether any of their threads is ready to run."""
    seconds, wants_more = 0.0, False
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])
                # Only Linux tells the state of each thread.
                threads = [thread.id for thread in process.threads()] if sys.platform == "linux" else [process.pid]
                wants_more = wants_more or any(psutil.Process(id).status() in _WAITING for id in threads)
    return seconds, wants_more
