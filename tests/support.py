"""What the tests share: the command line as a user runs it, and queries over results."""

import subprocess
import sys


def qconform(*arguments, cwd=None, env=None):
    command = [sys.executable, "-m", "qconform", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env, check=False)


def one(results, case, target):
    [result] = [result for result in results.results if result.case == case and result.target == target]
    return result


def causes(results, op, target):
    return {name for r in results.results if r.op == op and r.target == target for name in r.explanation}
