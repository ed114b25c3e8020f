"""Running a reproducer. One that shows something else than the run did must not reach a bug tracker."""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from qconform.repro.script import STARTED
from qconform.results.records import Result
from qconform.targets.tether import run_tethered

_IMPORT_SECONDS = 60


def objection(script: str, result: Result, python: str, timeout: float) -> str | None:
    """What the script does in place of failing as the result did. None if it fails alike."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "repro.py")
        path.write_text(script, encoding="utf-8")
        try:
            done = run_tethered([python, path], timeout=timeout + _IMPORT_SECONDS, cwd=folder)
        except subprocess.TimeoutExpired as late:
            return (
                None if result.verdict == "timeout" and STARTED.encode() in (late.stdout or b"") else "it did not end"
            )
    return None if _shows(result, done) else (done.stderr.strip().splitlines() or ["it passed"])[-1][:200]


def _shows(result: Result, done: "subprocess.CompletedProcess[str]") -> bool:
    got = re.search(r"^AssertionError: expected .*, got (.*)$", done.stderr, re.MULTILINE)
    if result.worst is not None:
        try:
            return got is not None and bool(np.isclose(float(got[1]), float(result.worst.actual), 1e-6, 0, True))
        except ValueError:
            return False
    if result.verdict == "crash":
        return STARTED in done.stdout and done.returncode not in (0, 1)
    if result.verdict == "error":
        return done.returncode == 1 and _gist(result.message.partition("\n")[0])[:40] in _gist(done.stderr)
    return result.verdict == "deviates" and got is not None


def _gist(message: str) -> str:
    """Without the numbers, which count a process's layers and functions."""
    return re.sub(r"[\d\s]", "", message)
