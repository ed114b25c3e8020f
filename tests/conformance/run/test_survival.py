"""A run that is stopped, runs out of disk or meets another keeps what it finished."""

import json
import os
import resource
import signal

import psutil
import pytest

from qconform.results.stored import read_results
from qconform.run.jobs import _WORTH_A_PROCESS
from qconform.run.resume import _note_of
from support import is_running, qconform_here, wait_for

FINE, HANGS = (1.0, 0, [3.0]), (103, 0, [3.0])


@pytest.fixture
def hanging(launch, faithful, tmp_path):
    """Start a run, and wait until it hangs with its first results on disk. Also gives its workers' ids."""

    def call(path, *more, **options):
        pids = tmp_path / "pids"
        controller = launch(
            "run", path, "--target", faithful, "--out", "out", "-n1", *more, FAKE_PIDS=str(pids), **options
        )
        wait_for(lambda: pids.exists() and pids.read_text().endswith("\n"))
        wait_for(lambda: '"verdict"' in (tmp_path / "out/results.json").read_text())
        return controller, pids.read_text().split()

    return call


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_keeps_its_results_leaves_no_process_and_resumes(hanging, run, spec, faithful, tmp_path, how):
    path = spec(a=FINE, b=HANGS, c=FINE)
    controller, pids = hanging(path)
    wait_for(_note_of(tmp_path / "out").exists)
    if how == signal.SIGINT:  # a terminal sends Ctrl-C to the whole foreground group
        os.killpg(controller.pid, how)
    else:
        controller.send_signal(how)
    assert "Traceback" not in controller.communicate()[1]
    assert controller.returncode == (-how if how == signal.SIGKILL else 2)
    wait_for(lambda: not any(map(is_running, pids)))

    partial = read_results(tmp_path / "out")
    assert (partial.complete, [result.case for result in partial.results]) == (False, ["mine/a"])

    done = run(path, "--target", faithful, "--resume", FAKE_MENDED="1")
    assert (done.returncode, done.file["complete"], list(done.cases)) == (0, True, ["a", "b", "c"])
    assert done.cases["a"]["seconds"] == partial.results[0].seconds


def test_a_resumed_run_that_is_stopped_too_loses_nothing(hanging, run, spec, faithful, tmp_path):
    earlier = run(spec(a=FINE, c=FINE), "--target", faithful)
    controller, _ = hanging(spec(a=FINE, b=HANGS, c=FINE), "--resume")
    controller.terminate()
    assert controller.wait() == 2
    stopped = json.loads((tmp_path / "out/results.json").read_text())
    assert (stopped["complete"], stopped["results"]) == (False, earlier.file["results"])


def test_a_folder_that_a_run_holds_is_refused_and_another_is_not(hanging, run, spec, faithful, tmp_path):
    controller, _ = hanging(spec(a=FINE, b=HANGS))
    other = spec("other", c=FINE)
    assert run(other, "--target", faithful, out="beside").returncode == 0
    for refused in (run(other, "--target", faithful), qconform_here("report", "beside", "--out", "out", cwd=tmp_path)):
        assert (refused.returncode, "another run is writing here" in refused.stderr) == (2, True)
    assert controller.poll() is None
    assert [result.case for result in read_results(tmp_path / "out").results] == ["mine/a"]


def test_a_full_disk_keeps_the_last_checkpoint_and_no_earlier_report(hanging, run, spec, faithful, tmp_path):
    """A limit on file size stands in for the disk: writes fail part of the way, as they do there."""
    path = spec(a=FINE, b=HANGS, **{f"c{number}": FINE for number in range(40)})
    report = tmp_path / "out/report.html"
    report.parent.mkdir()
    report.write_text("<title>qconform report</title> Passed")
    limit = resource.RLIMIT_FSIZE, (8000, 8000)
    controller, pids = hanging(path, before=lambda: resource.setrlimit(*limit), PYTHONDONTWRITEBYTECODE="1")
    os.kill(int(pids[0]), signal.SIGKILL)  # lets the run go on
    out, err = controller.communicate()
    assert (controller.returncode, len(err.splitlines())) == (2, 1)
    assert "results.json: cannot write" in err
    assert "41 exact, 1 crash" in out

    partial = read_results(tmp_path / "out")
    assert (partial.complete, partial.results[0].case, report.exists()) == (False, "mine/a", False)
    assert not list(report.parent.glob("*.part"))
    done = run(path, "--target", faithful, "--resume", FAKE_MENDED="1")
    assert (done.returncode, done.file["complete"], len(done.cases)) == (0, True, 42)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_jobs_in_processes_end_with_the_run(launch, spec, faithful, tmp_path, how):
    path, pids = spec(a=HANGS, **{f"c{number}": FINE for number in range(_WORTH_A_PROCESS)}), tmp_path / "pids"
    controller = launch("run", path, "--target", faithful, "--out", "out", "-n2", FAKE_PIDS=str(pids))
    wait_for(lambda: pids.exists() and pids.read_text().endswith("\n"))
    below = [process.pid for process in psutil.Process(controller.pid).children(recursive=True)]
    (os.killpg if how == signal.SIGINT else os.kill)(controller.pid, how)
    assert "Traceback" not in controller.communicate()[1]
    assert controller.returncode == (-how if how == signal.SIGKILL else 2)
    wait_for(lambda: not any(map(is_running, below)))
