"""Child processes that end with this one, however it ends."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any


class Tethered:
    """A command in a process group of its own, with a guard that ends the group once this process is gone."""

    def __init__(self, command: Sequence[str | Path], **options: Any) -> None:
        self.process: subprocess.Popen[bytes] = subprocess.Popen(command, start_new_session=True, **options)
        self.closed = False
        self._guard = None
        if sys.platform != "win32":  # `read` returns when the pipe closes, which not even SIGKILL prevents
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", f"read _; kill -s KILL -- -{self.process.pid}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def kill(self) -> None:
        """End the command and whatever it started. Any thread may call this."""
        if self.closed:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self.process.kill()
            else:
                os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> None:
        if self.closed:
            return
        self.kill()
        self.closed = True
        if self._guard:
            with self._guard:
                self._guard.kill()
        self.process.wait()


def run_tethered(
    command: Sequence[str | Path], stdin: str = "", timeout: float | None = None, **options: Any
) -> "subprocess.CompletedProcess[str]":
    """As `subprocess.run` with captured text, but nothing that the command started is left behind."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    child = Tethered(command, **pipes, **options)
    with child.process, contextlib.closing(child):
        out, err = (data.decode(errors="replace") for data in child.process.communicate(stdin.encode(), timeout))
    return subprocess.CompletedProcess(command, child.process.returncode, out, err)
