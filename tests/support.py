"""What the tests share: the command line as a user runs it, and queries over results."""

import os
import shutil
import subprocess
import sys

import pytest


def qconform(*arguments, cwd=None, env=None):
    command = [sys.executable, "-m", "qconform", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env, check=False)


def one(results, case, target):
    [result] = [result for result in results.results if result.case == case and result.target == target]
    return result


def causes(results, op, target):
    return {name for r in results.results if r.op == op and r.target == target for name in r.explanation}


def require_program(*names):
    """The path of a program that a test needs. CI installs it, so there its absence is a failure."""
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
    return path
