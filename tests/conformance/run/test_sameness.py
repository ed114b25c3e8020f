"""The same seed gives the same results, however the work is ordered and divided."""

import platform
import re
import subprocess
import sys
from pathlib import Path

import execnet.script
import pytest
from msgspec.structs import replace

from qconform.results.known import Known
from qconform.results.merge import keyed_by_setup, merge
from qconform.results.records import Plan, Result, Results, TargetInfo
from qconform.results.stored import read_results
from qconform.run.jobs import _WORTH_A_PROCESS
from qconform.run.stale import merged_with_stale
from qconform.spec import loader
from support import FAKES, qconform_here

TARGETS = [f"--target={FAKES / name}" for name in ("rounds_away.py", "faithful.py")]
CASES = ["--case=*near-ties-int8*", "--case=*vector-int8*", "--op=quantize"]


def timeless(folder):
    """Also without how the cases were chosen, which differs between the command line and pytest."""
    file = read_results(folder)
    plans = [replace(plan, named_ops=[], named_cases=[]) for plan in file.plans]
    return replace(file, plans=plans, results=[replace(result, seconds=0) for result in file.results])


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """The results of one job in one process."""
    out = tmp_path_factory.mktemp("alone")
    assert qconform_here("run", *TARGETS, *CASES, "--seed=7", "-n1", "--out", out, cwd=out).returncode == 1
    assert {"exact", "convention"} <= {result.verdict for result in read_results(out).results}
    return timeless(out)


def test_another_order_and_more_jobs_change_nothing(alone, run, tmp_path, monkeypatch):
    select = loader.select
    monkeypatch.setattr(loader, "select", lambda *arguments: select(*arguments)[::-1])
    run(*reversed(TARGETS), *CASES, "--seed=7", "-n3")
    assert timeless(tmp_path / "out") == alone


def test_another_seed_changes_the_inputs(alone, run):
    done = run(TARGETS[1], *CASES, "--seed=8", "-n1")
    assert {result["fingerprint"] for result in done.file["results"]} - {r.fingerprint for r in alone.results}


def test_shards_merge_into_the_results_of_one_process(alone, run, tmp_path):
    for part in (1, 2):
        run(*TARGETS, *CASES, "--seed=7", "-n1", "--shard", f"{part}/2", out=f"shards/{part}")
    assert qconform_here("report", "shards", "--out", "merged", cwd=tmp_path).returncode == 1
    assert timeless(tmp_path / "merged") == alone
    assert {"report.html", "summary.md", "junit.xml", "results.csv"} < {p.name for p in tmp_path.glob("merged/*")}
    assert qconform_here("report", "shards/1", cwd=tmp_path).returncode == 2


def test_a_shard_of_one_target_does_not_stand_in_for_anothers():
    def shard(target, part):
        result = Result(case=part, op="quantize", target=target, device="cpu", verdict="exact")
        return Results(complete=True, plans=[Plan(targets={target: ""}, shard=part, cases=[part])], results=[result])

    three = [shard("a", "1/2"), shard("a", "2/2"), shard("b", "1/2")]
    assert (merge(three).complete, merge([*three, shard("b", "2/2")]).complete) == (False, True)


def test_joined_shards_list_the_stale_entries_that_none_could_alone(tmp_path):
    entry = 'target = "t"\nversions = "*"\nop = "tqt"\ncause = "ties-away-from-zero"\nreason = "Mended since."'
    (tmp_path / "known.toml").write_text(f"format = 1\n[[known]]\n{entry}")
    cases = loader.select(loader.built_in_cases(), ["tqt"], [])
    passed = [Result(case=case.name, op="tqt", target="t", device="cpu", verdict="exact") for case in cases]
    plans = [Plan(targets={"t": ""}, shard=f"{part + 1}/2", cases=[c.name for c in cases[part::2]]) for part in (0, 1)]
    shards = [Results(complete=True, shards=[p.shard], plans=[p], results=passed[at::2]) for at, p in enumerate(plans)]
    known = Known([tmp_path / "known.toml"])
    assert merged_with_stale(shards[:1], known).stale == []
    assert merged_with_stale(shards, known).stale == ["known.toml: ties-away-from-zero in tqt on t"]


def test_unlike_machines_in_one_run_stay_apart_whichever_answers_first():
    recorded = [
        (Result(case=cpu, op="quantize", target="t", device="cpu", verdict="exact"), TargetInfo(cpu=cpu))
        for cpu in ("Xeon", "EPYC")
    ]
    for order in (recorded, recorded[::-1]):
        results, targets = keyed_by_setup(order)
        assert {r.environment: (r.case, targets[r.environment].cpu) for r in results} == {
            "t": ("EPYC", "EPYC"),
            "t (Xeon)": ("Xeon", "Xeon"),
        }


@pytest.fixture
def gateways(tmp_path):
    """Two of execnet's socket servers, each in a folder of its own. Without an address, one listens everywhere."""
    servers, specs = [], []
    for name in ("east", "west"):
        (tmp_path / name).mkdir()
        command = [sys.executable, "-u", Path(execnet.script.__file__).with_name("socketserver.py"), "127.0.0.1:0"]
        servers.append(subprocess.Popen(command, cwd=tmp_path / name, stdout=subprocess.PIPE, text=True))
    for server in servers:
        port = re.search(r"'127.0.0.1', (\d+)", server.stdout.readline())[1]
        specs += ["--tx", f"socket=127.0.0.1:{port}"]
    yield specs
    for server in servers:
        with server:
            server.kill()


def pytest_in(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_two_remote_gateways_give_the_results_of_one_process(alone, gateways, tmp_path):
    (tmp_path / "controller").mkdir()
    chosen = "near-ties-int8 or vector-int8"
    arguments = "--pyargs", "qconform.specs", "-m", "quantize", "-k", chosen, "--seed=7", "-v", "-d"
    done = pytest_in(tmp_path / "controller", *arguments, *TARGETS, *gateways)
    assert (done.returncode, "[gw0]" in done.stdout, "[gw1]" in done.stdout) == (1, True, True), done.stdout
    assert timeless(tmp_path / "controller/qconform-results") == alone
    assert [path.parts[-3] for path in tmp_path.rglob("results.json")] == ["controller"]


def test_a_gateways_problem_reaches_the_controller_which_needs_no_framework_itself(gateways, tmp_path):
    arguments = "--pyargs", "qconform.specs", "--target=torch", "--python=gone", "-d", *gateways[:2]
    done = pytest_in(tmp_path, *arguments)
    assert (done.returncode, f"{platform.node()}: --python: gone is not a program" in done.stdout) == (2, True)


def test_jobs_in_processes_give_the_results_of_one_and_resume(run, rounds_away, tmp_path):
    words = "--target", rounds_away, "--op", "quantize", "--op", "fake_quantize"
    one, two = (run(*words, "-n", jobs, out=f"n{jobs}") for jobs in (1, 2))
    assert len(two.file["results"]) >= _WORTH_A_PROCESS
    assert [row | {"seconds": 0} for row in one.file["results"]] == [
        row | {"seconds": 0} for row in two.file["results"]
    ]
    again = run(*words, "-n", 2, "--resume", out="n2").file["results"]
    assert [row for row in again if row["elements"]] == [row for row in two.file["results"] if row["elements"]]
