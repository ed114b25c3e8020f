"""Runs a module as `python -m` does, and notes what it cost: `python metered.py LOG MODULE [ARGUMENT...]`.

As a pytest plugin (`-p metered`), it also sees the frameworks that xdist's workers start.
"""

import atexit
import json
import os
import resource
import runpy
import sys
import threading
from pathlib import Path


def note(**facts):
    with Path(os.environ["BENCHMARK_LOG"]).open("a") as log:
        print(json.dumps(facts), file=log)


def note_workers(event, arguments):
    if event == "subprocess.Popen":
        words = [Path(str(word)).name for word in arguments[1]]
        if "boot.py" in words:
            note(job=[os.getpid(), threading.get_ident()], framework=words[words.index("boot.py") + 1])


def note_usage():
    own, children = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    peak = own.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    note(controller=own.ru_utime + own.ru_stime, workers=children.ru_utime + children.ru_stime, peak=peak)


def note_shares():
    """The jobs of `qconform run` start their workers in other processes, but each tells the schedule."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from qconform.run.schedule import Schedule

    imported = Schedule.imported

    def noted(schedule, framework, seconds):
        note(job=[os.getpid(), threading.get_ident()], framework=framework.name)
        imported(schedule, framework, seconds)

    Schedule.imported = noted


if sys.argv[2:3] == ["qconform"]:
    note_shares()
else:
    sys.addaudithook(note_workers)

if __name__ == "__main__":
    os.environ["BENCHMARK_LOG"], sys.argv = sys.argv[1], sys.argv[2:]
    atexit.register(note_usage)
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
