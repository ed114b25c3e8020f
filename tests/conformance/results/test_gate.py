"""All that was asked for must have been compared, in one run or in the parts that `report` joins."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from msgspec.structs import replace

from qconform.results.known import Known
from qconform.results.merge import merge
from qconform.results.records import Result, Results, TargetInfo
from qconform.results.stored import read_results
from support import qconform_here

FINE, TIE, DECLINED = (1.0, 0, [3.0]), (1.0, 0, [2.5]), (106, 0, [3.0])
SPARES_PROBES = {"FAKE_FAULT": "short-tail"}
TOP = (1.0, 0, [127.0])


@pytest.fixture
def here(tmp_path):
    return lambda *words: qconform_here(*words, cwd=tmp_path)


@pytest.mark.parametrize(
    ("more", "named"),
    [
        (["--op", "quantize", "--op", "lsq"], "--op lsq"),
        (["--case", "a", "--case", "b"], "--case b"),
        (["--target", "idle.py"], "--target idle.py"),
    ],
)
def test_what_was_named_and_never_compared_fails_beside_what_was(run, spec, faithful, tmp_path, more, named):
    (tmp_path / "idle.py").write_text("from qconform.adapters.api import *\ndef quantize(*a, **k): raise Unsupported")
    done = run(spec(a=FINE, b=DECLINED), "--target", faithful, *more)
    assert (done.returncode, done.file["status"], f"{named} did not run" in done.stderr) == (2, 2, True)


@pytest.mark.parametrize(("condition", "status"), [("len(calls) > 1", 2), ("scale == 2", 0)])
def test_a_device_that_is_lost_differs_from_one_that_a_case_lacks(run, spec, tmp_path, condition, status):
    (tmp_path / "chip.py").write_text(
        "from qconform.adapters.api import Unavailable\ncalls = []\n"
        "def quantize(call, x, scale, **others):\n"
        f"    calls.append(1)\n    if {condition}:\n        raise Unavailable('no device')\n    return {{'y': x}}\n"
    )
    assert run(spec(a=FINE, b=(2, 0, [0.0]), c=FINE), "--target", "chip.py", "-n1").returncode == status


def test_a_case_with_nothing_to_judge_is_no_pass_but_an_empty_tensor_is(run, spec, faithful):
    done = run(spec(nan=(1.0, 0, "[nan]"), empty=(1.0, 0, [])), "--target", faithful)
    assert {id: result["verdict"] for id, result in done.cases.items()} == {"nan": "not_run", "empty": "exact"}
    assert run(spec(nan=(1.0, 0, "[nan]")), "--target", faithful).returncode == 2


def test_specs_are_found_at_any_depth_beside_other_toml(run, spec, faithful, tmp_path):
    deep = tmp_path / "specs/a/b"
    deep.mkdir(parents=True)
    spec(a=FINE).rename(tmp_path / "specs/top.toml")
    (deep / "deep.TOML").write_text(spec(b=FINE).read_text().replace("[[case]]", '[[ "case" ]]'), "utf-16")
    (deep / "known.toml").write_text('format = 1\n[[known]]\nop = "quantize"')
    (deep / "pyproject.toml").write_text("[format]\nwidth = 1")
    (deep / "loop").symlink_to(tmp_path / "specs")
    assert list(run("specs", "--target", faithful).cases) == ["b", "a"]
    (deep / "typo.toml").write_text('format = 1\nop = "quantize"\n[[cases]]')
    assert "did you mean 'case'" in run("specs", "--target", faithful).stderr


@pytest.mark.parametrize("folders", [["bad", "good"], ["good", "bad"], ["good", "good/bad"], ["good/bad", "good"]])
def test_a_passing_run_never_takes_the_place_of_a_failing_one(run, spec, rounds_away, here, tmp_path, folders):
    good, bad = sorted(folders, key=lambda name: "bad" in name)
    assert run(spec(a=TOP), "--target", rounds_away, out=good).returncode == 0
    assert run(spec(a=TOP), "--target", rounds_away, out=bad, **SPARES_PROBES).returncode == 1
    assert here("report", *(folders if bad == "bad" else [good]), "--out", "all").returncode == 1
    assert sorted(result.verdict for result in read_results(tmp_path / "all").results) == ["deviates", "exact"]


def test_a_job_without_the_framework_adds_nothing_to_one_that_has_it():
    ran = Result(case="a", op="quantize", target="t", environment="t", device="cpu", verdict="exact")
    lacked = replace(ran, case="b", op="lsq", verdict="unsupported", lacked=True)
    has = Results(complete=True, targets={"t": TargetInfo(version="1")}, results=[ran, lacked])
    absent = replace(has, targets={"t": TargetInfo(missing="no")}, results=[replace(ran, verdict="not_run"), lacked])
    for runs in ([has, absent], [absent, has]):
        merged = merge(runs)
        assert [(r.verdict, merged.info(r).version) for r in merged.results] == [("exact", "1"), ("unsupported", "1")]


def test_a_framework_that_is_missing_says_so_though_it_lacks_some_of_the_ops(run, spec, faithful):
    done = run("--target", "mlx", "--op", "quantize", "--op", "block_quantize")
    assert (done.returncode, "--install" in done.stderr) == (2, True)
    assert {(r["op"], r["verdict"]) for r in done.file["results"]} == {("block_quantize", "not_run")}
    assert {entry["op"] for entry in done.file["lacking"]} == {"quantize", "block_quantize"}
    resumed = run(spec(a=FINE), "--target", faithful, "--resume")
    assert (resumed.returncode, resumed.file["targets"]["mlx"]["outdated"]) == (0, False)


def test_a_job_that_proved_nothing_fails_the_merge(run, spec, faithful, here, tmp_path):
    run(spec(a=FINE), "--target", faithful, out="jobs/one")
    run(spec(a=FINE), "--target", faithful, "--op", "quantize", "--op", "lsq", out="jobs/two")
    assert here("report", "jobs", "--out", "all").returncode == 2
    junit = ElementTree.parse(tmp_path / "all/junit.xml").getroot()
    assert (junit.get("errors"), "--op lsq" in junit.find("*/*/error").get("message")) == ("1", True)
    for name in ("summary.md", "report.html"):
        assert "NOT PROVEN" in (tmp_path / "all" / name).read_text()


@pytest.mark.parametrize("second", ["same", "seed", "cases", "version", "adapter", "first again"])
def test_shards_join_only_with_those_of_the_same_run(run, spec, rounds_away, here, tmp_path, second):
    adapter = shutil.copy(rounds_away, tmp_path)
    run(spec(a=FINE, b=FINE), "--target", adapter, "--shard", "1/2", out="parts/1")
    if second == "adapter":
        (tmp_path / rounds_away.name).write_text(rounds_away.read_text() + "\nEDITED = True\n")
    path = spec(**{"c" if second == "cases" else "a": FINE}, b=FINE)
    more = "--seed", int(second == "seed"), "--shard", "1/2" if second == "first again" else "2/2"
    run(path, "--target", adapter, *more, out="parts/2", FAKE_VERSION="2.0" if second == "version" else "1.0")
    assert here("report", "parts").returncode == (0 if second == "same" else 2)


def test_a_result_that_was_taken_out_of_a_file_is_missed(run, spec, rounds_away, here, tmp_path):
    file = run(spec(a=FINE, b=TIE), "--target", rounds_away).file
    (tmp_path / "cut.json").write_text(json.dumps({**file, "results": file["results"][:1]}))
    assert here("report", "cut.json").returncode == 2


def test_diff_misses_what_is_gone_and_doubts_a_finding_on_other_inputs(run, spec, rounds_away, here):
    run(spec(a=FINE, b=FINE), "--target", rounds_away, out="old")
    run(spec(a=FINE), "--target", rounds_away, out="fewer")
    run(spec(a=FINE, b=TIE), "--target", rounds_away, out="other")
    assert [here("diff", "old", new).returncode for new in ("old", "fewer", "other")] == [0, 1, 2]
    assert here("diff", "fewer", "old").returncode == 0


def test_vectors_must_all_be_answered_unless_a_baseline_says_otherwise(spec, here, tmp_path):
    here("vectors", "export", "v", spec(a=FINE, b=FINE, c=FINE))
    for id in "ab":
        np.save(tmp_path / f"v/mine--{id}/outputs/y.npy", [3])
    done = here("vectors", "check", "v")
    assert (done.returncode, "1 of 3 cases not answered" in done.stderr) == (2, True)
    here("draft-known", "qconform-results", "--out", "known.toml")
    assert here("vectors", "check", "v", "--known", "known.toml").returncode == 0
    (tmp_path / "v/mine--a/outputs/y.npy").unlink()
    assert here("vectors", "check", "v", "--known", "known.toml").returncode == 1
    shutil.rmtree(tmp_path / "v/mine--a")
    assert here("vectors", "check", "v", "--known", "known.toml").returncode == 1


@pytest.mark.parametrize("where", [".", "mine.toml"])
def test_a_conftest_that_owns_the_target_option_does_not_turn_the_run_into_a_pass(pytester, spec, rounds_away, where):
    (pytester.path / "mine.toml").write_text(spec(a=TIE).read_text().replace("[[case]]", "[[ case ]]"))
    pytester.makeconftest("def pytest_addoption(parser):\n    parser.addoption('--target')")
    pytester.makepyfile("def test_own(): pass")
    done = pytester.runpytest_subprocess(where, f"--target={rounds_away}")
    assert (done.ret, "write --qconform-target" in done.stdout.str()) == (2, True)
    assert pytester.runpytest_subprocess(where, f"--qconform-target={rounds_away}").parseoutcomes()["failed"] == 1


@pytest.mark.parametrize("more", [["--known=gone.toml"], ["--target=megengine", "-n1"]])
def test_pytests_own_junit_file_fails_with_the_gate(pytester, spec, faithful, monkeypatch, more):
    monkeypatch.setenv("QCONFORM_CACHE", str(pytester.path / "cache"))
    done = pytester.runpytest_subprocess(spec(a=FINE), f"--target={faithful}", "--junitxml=junit.xml", *more)
    assert (done.ret, ElementTree.parse(pytester.path / "junit.xml").find("testsuite").get("errors")) == (2, "1")


@pytest.mark.parametrize(
    ("version", "cause", "known", "same_as"),
    [
        ("2.13.0", "multiply-by-reciprocal", True, ""),
        ("2.11.0+cu130", "multiply-by-reciprocal", False, "2.13"),
        ("2.11.0+cu130", "zero-point-ignored", False, ""),
    ],
)
def test_another_release_is_told_what_the_tested_one_does_too(version, cause, known, same_as):
    found = Result(case="a/b", op="quantize", target="torch/x86", device="cpu", verdict="deviates", explanation=[cause])
    marked = Known().mark(found, TargetInfo(framework="torch", version=version))
    assert (marked.known, marked.same_as, marked.is_new) == (known, same_as, not known)
