"""Whatever a worker does, it costs one case."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import pytest

from qconform.results.known import Known
from qconform.run.executor import Settings
from qconform.run.session import Session
from qconform.spec import loader
from qconform.targets.environments.locate import Location
from qconform.targets.manifest import select_targets
from support import is_running, wait_for

FINE = (1.0, 0, [3.0])
NEEDS_MEMORY = (118, 0, [3.0])
MISHAPS = {
    "raises": (101, "error", "ValueError: no such kernel"),
    "aborts": (102, "crash", "SIGABRT"),
    "segfaults": (104, "crash", "SIGSEGV"),
    "floods": (105, "exact", ""),
    "declines": (106, "unsupported", "it has no such mode"),
    "out_of_memory": (107, "error", "MemoryError"),
    "killed": (108, "crash", "SIGKILL"),
    "exits": (109, "crash", "status 0"),
    "wrong_shape": (110, "deviates", "y has shape [1, 1], not [1]"),
    "wrong_type": (111, "error", "not a plain number"),
    "no_output": (112, "error", "returned no y"),
    "no_answer": (113, "error", "AttributeError"),
    "between_codes": (114, "deviates", ""),
    "aborts_beside_a_child": (115, "crash", "SIGABRT"),
    "raises_in_latin_1": (116, "error", "cannot open caf"),
    "returns_terabytes": (117, "error", "too large to be an answer"),
}


def test_each_mishap_costs_its_own_case_and_keeps_its_stderr(run, spec, faithful):
    cases = {}
    for name, (scale, _, _) in MISHAPS.items():
        cases |= {name: (scale, 0, [3.0]), f"after_{name}": NEEDS_MEMORY}
    done = run(spec(**cases), "--target", faithful, "-n", 1)
    assert done.returncode == 1
    for name, (_, verdict, message) in MISHAPS.items():
        assert (name, done.cases[name]["verdict"]) == (name, verdict)
        assert message in done.cases[name]["message"]
        assert (name, done.cases[f"after_{name}"]["verdict"]) == (name, "exact")
    for name, last_words in (("raises", "about to raise"), ("aborts", "about to abort")):
        assert last_words in done.cases[name]["stderr"]
        assert done.cases[name]["api"] == "numpy.rint"
    assert "about to raise" not in done.cases["aborts"]["stderr"]


def test_a_hang_costs_its_own_case_and_leaves_no_process(run, spec, faithful, tmp_path):
    path = spec(hangs=(103, 0, [3.0]), after=FINE)
    done = run(path, "--target", faithful, "--timeout", 5, "-n1", FAKE_PIDS=str(tmp_path / "pids"))
    hung = done.cases["hangs"]
    assert (hung["verdict"], hung["api"], done.cases["after"]["verdict"]) == ("timeout", "numpy.rint", "exact")
    assert "about to hang" in hung["stderr"]
    wait_for(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())))


def test_a_worker_that_dies_between_cases_costs_none(spec, tmp_path):
    adapter = tmp_path / "tells.py"
    adapter.write_text(
        "import os\n"
        "def start(device):\n    return {'pid': os.getpid()}\n"
        "def quantize(call, x, **params):\n    return {'y': x}\n"
    )
    [case], [target] = loader.load([spec(a=FINE)]), select_targets([str(adapter)])
    with contextlib.closing(Session(Settings({"tells": Location(sys.executable)}), Known())) as session:
        pid = int(session.info(target.framework).details["pid"])
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not Path(f"/proc/{pid}").exists())
        assert session.run(case.prepare(), target).verdict == "exact"


@pytest.mark.parametrize("line", ["raise ImportError('libfoo.so is missing')", "exit('libfoo.so is missing')"])
def test_an_adapter_that_cannot_be_imported_fails_the_run(run, spec, tmp_path, line):
    Path(tmp_path, "broken.py").write_text(line)
    done = run(spec(a=FINE), "--target", "broken.py")
    assert (done.returncode, done.cases["a"]["verdict"]) == (1, "error" if "raise" in line else "crash")
    assert "libfoo.so is missing" in done.cases["a"]["stderr"]


@pytest.mark.parametrize(("body", "verdict"), [("stall()", "exact"), ("while True: pass", "timeout")])
def test_a_starved_worker_gets_its_time_and_a_spinning_one_does_not(run, spec, tmp_path, body, verdict):
    """Being stopped for several times the limit stands in for a machine that has no CPU to spare."""
    (tmp_path / "slow.py").write_text(
        "import os, signal, subprocess\n"
        "def stall():\n"
        "    subprocess.Popen(['sh', '-c', f'sleep 4; kill -CONT {os.getpid()}'])\n"
        "    os.kill(os.getpid(), signal.SIGSTOP)\n"
        f"def quantize(call, x, **params):\n    {body}\n    return {{'y': x}}\n"
    )
    assert run(spec(a=FINE), "--target", "slow.py", "--timeout", 1).cases["a"]["verdict"] == verdict
