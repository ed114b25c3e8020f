"""Whatever a worker does, it costs one case."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from qconform.results import read_results

FINE = (1.0, 0, [3.0])
MISHAPS = {
    "raises": (101, "error", "ValueError: no such kernel"),
    "aborts": (102, "crash", "SIGABRT"),
    "hangs": (103, "timeout", "no answer within"),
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
}


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def heed_interrupts():
    """A job in a shell's background inherits SIGINT as ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_each_mishap_costs_its_own_case_and_keeps_its_stderr(run, spec, faithful, tmp_path):
    cases = {}
    for name, (scale, _, _) in MISHAPS.items():
        cases |= {name: (scale, 0, [3.0]), f"after_{name}": FINE}
    done = run(spec(**cases), "--target", faithful, "--timeout", 8, FAKE_PIDS=str(tmp_path / "pids"))
    assert done.returncode == 1
    for name, (_, verdict, message) in MISHAPS.items():
        assert (name, done.cases[name]["verdict"]) == (name, verdict)
        assert message in done.cases[name]["message"]
        assert done.cases[f"after_{name}"]["verdict"] == "exact"
    for name, last_words in (("raises", "about to raise"), ("aborts", "about to abort"), ("hangs", "about to hang")):
        assert last_words in done.cases[name]["stderr"]
        assert done.cases[name]["api"] == "numpy.rint"
    assert "about to raise" not in done.cases["aborts"]["stderr"]
    assert not any(map(is_running, (tmp_path / "pids").read_text().split()))


def test_an_adapter_that_cannot_be_imported_is_an_error(run, spec, tmp_path):
    (tmp_path / "broken.py").write_text("raise ImportError('libfoo.so is missing')")
    done = run(spec(a=FINE), "--target", "broken.py")
    assert (done.returncode, done.cases["a"]["verdict"]) == (1, "error")
    assert "libfoo.so is missing" in done.cases["a"]["stderr"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_keeps_its_results_leaves_no_process_and_resumes(run, spec, faithful, tmp_path, how):
    path, pids = spec(a=FINE, b=(103, 0, [3.0]), c=FINE), tmp_path / "pids"
    command = [sys.executable, "-m", "qconform", "run", path, "--target", faithful, "--out", "out", "-n1"]
    environment = {**os.environ, "FAKE_PIDS": str(pids)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, preexec_fn=heed_interrupts) as controller:
        wait_for(lambda: pids.exists() and pids.read_text().endswith("\n"))
        wait_for((tmp_path / "out/results.json").exists)
        controller.send_signal(how)
    assert controller.returncode == (-how if how == signal.SIGKILL else 2)
    wait_for(lambda: not any(map(is_running, pids.read_text().split())))

    partial = read_results(tmp_path / "out")
    assert (partial.complete, [result.case for result in partial.results]) == (False, ["mine/a"])

    done = run(path, "--target", faithful, "--resume", "--timeout", 5)
    assert done.file["complete"]
    assert [result["verdict"] for result in done.cases.values()] == ["exact", "timeout", "exact"]
    assert done.cases["a"]["seconds"] == partial.results[0].seconds
