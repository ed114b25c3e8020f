"""What the tests share: the command line as a user runs it, and queries over results."""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pytest

from qconform.cli import main
from qconform.targets.manifest import frameworks

TESTS = Path(__file__).parent
FAKES = TESTS / "fakes"


def qconform(*arguments, cwd=None, env=None):
    command = [sys.executable, "-m", "qconform", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env, check=False)


def qconform_here(*arguments, cwd=None, env=None):
    """As `qconform`, but in this process, which saves a second of imports. Workers are still real processes."""
    command, out, err = ["qconform", *map(str, arguments)], io.StringIO(), io.StringIO()
    with (
        pytest.MonkeyPatch.context() as patch,
        mock.patch.dict(os.environ, env or {}),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        patch.chdir(cwd or ".")
        patch.setattr(sys, "argv", command)
        with pytest.raises(SystemExit) as ended:
            main()
    return subprocess.CompletedProcess(command, ended.value.code or 0, out.getvalue(), err.getvalue())


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in three minutes"
        time.sleep(0.05)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def one(results, case, target):
    [result] = [result for result in results.results if result.case == case and result.target == target]
    return result


def causes(results, op, target):
    return {name for r in results.results if r.op == op and r.target == target for name in r.explanation}


def has_vnni(suite, target):
    return bool({"avx512_vnni", "avx_vnni"}.intersection(suite.targets[target].instruction_sets))


def require_program(*names):
    """The path of a program that a test needs. CI installs it, so there its absence is a failure."""
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
    return path


def frameworks_here():
    """All the built-in ones. ggml is left out unless QCONFORM_GGML names its folder, as it does in CI."""
    return {name: each for name, each in frameworks().items() if name != "ggml" or os.environ.get("QCONFORM_GGML")}
