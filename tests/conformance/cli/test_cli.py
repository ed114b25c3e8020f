"""Exit statuses, choosing environments, and the smaller commands."""

import json
import os
import shlex
import sys

import pytest

from qconform.results.stored import read_results
from qconform.targets import host
from qconform.targets.environments import locate, pip_settings
from qconform.targets.environments.recipe import READY, recipe_for
from qconform.targets.manifest import frameworks
from support import qconform_here

CASE = (1.0, 0, [2.5])


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("QCONFORM_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "trch"], "did you mean 'torch'"),
        (["--op", "quantise"], "did you mean 'quantize'"),
        (["--case", "quantize/tie"], "did you mean 'quantize/ties'"),
        (["gone.toml"], "gone.toml"),
        (["--python", "gone"], "--python"),
        (["--pin", "torch"], "torch==2.12.0"),
        (["--pin", "trch==1.0"], "did you mean 'torch'"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(run, tmp_path, arguments, message):
    done = run(*arguments)
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(host.gpu_count() > 0, reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_exits_2_before_installing(run, tmp_path):
    done = run("--device", "cuda", "--install")
    assert (done.returncode, "no CUDA GPU" in done.stderr) == (2, True)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(("more", "advice"), [([], "--install"), (["--python", sys.executable], "not installed")])
def test_a_named_target_that_is_missing_exits_2_and_the_rest_runs(run, spec, faithful, more, advice):
    done = run(spec(a=CASE), "--target", "megengine", "--target", faithful, *more)
    assert done.returncode == 2
    assert {r["target"]: r["verdict"] for r in done.file["results"]} == {"megengine": "not_run", "faithful": "exact"}
    assert advice in done.stderr


def test_a_run_in_which_nothing_was_supported_exits_2(run, spec, faithful):
    assert run(spec(a=(106, 0, [1.0])), "--target", faithful).returncode == 2


def test_a_platform_without_a_build_is_not_run_and_not_installed(monkeypatch):
    monkeypatch.setattr(host, "platform_name", lambda: "linux-aarch64")
    location, recipe = locate.find(frameworks()["megengine"], "cpu")
    assert (location.python, location.note, recipe) == (None, "megengine has no build for linux-aarch64", None)


def test_a_pin_moves_the_framework_and_what_follows_it():
    tested, pinned = (recipe_for(frameworks()["tensorflow"], "cpu", pins) for pins in ([], ["tensorflow==2.20.0"]))
    assert pinned.requirements[:2] == ("tensorflow==2.20.0", "tf-keras~=2.20.0")
    assert pinned.folder != tested.folder


def test_the_command_that_reproduces_a_result_asks_for_the_same_environment(run, spec, rounds_away):
    done = run(spec(a=CASE), "--target", rounds_away, "--python", sys.executable)
    assert shlex.join(["--target", str(rounds_away), "--python", sys.executable]) in done.stdout
    found = locate.locate([frameworks()["paddle"], frameworks()["torch"]], "cpu", ["torchao==0.1"], None, False, print)
    assert (found["paddle"].options, found["torch"].options) == ((), ("--pin", "torchao==0.1"))


def test_an_interrupted_install_does_not_count_and_clean_removes_only_its_own(tmp_path):
    recipe = recipe_for(frameworks()["paddle"], "cpu", [])
    recipe.python.parent.mkdir(parents=True)
    recipe.python.touch()
    assert not recipe.is_built
    (recipe.folder / READY).touch()
    assert recipe.is_built
    (recipe.folder.parent / "notes").mkdir()
    assert qconform_here("list", "environments").stdout.split() == [str(recipe.folder)]
    assert qconform_here("clean", "torch").returncode == 0
    assert recipe.is_built
    assert qconform_here("clean").returncode == 0
    assert [path.name for path in recipe.folder.parent.iterdir() if path.is_dir()] == ["notes"]


def test_pips_settings_reach_uv(tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text("[global]\nindex-url = file:///mirror\nfind-links = /ignored\n")
    monkeypatch.setattr(os, "environ", {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "PIP_FIND_LINKS": "/a /b"})
    options = " ".join(pip_settings.uv_options())
    assert "--find-links /a --find-links /b" in options
    assert "--index-url file:///mirror" in options


@pytest.mark.parametrize(
    ("what", "line"),
    [("targets", "torch/pt2e"), ("ops", "observe_ema"), ("cases", "quantize/ties"), ("conventions", "ties-away")],
)
def test_listings(what, line):
    assert line in qconform_here("list", what).stdout


def test_report_merges_runs_and_keeps_versions_apart(run, spec, rounds_away, tmp_path):
    run(spec(a=CASE), "--target", rounds_away, out="one")
    run(spec(b=CASE), "--target", rounds_away, out="two")
    run(spec(a=CASE), "--target", rounds_away, out="three", FAKE_VERSION="2.0")
    assert qconform_here("report", "one", "two/results.json", "three", "--out", "all", cwd=tmp_path).returncode == 1
    merged = json.loads((tmp_path / "all/results.json").read_text())
    assert [(r["case"], merged["targets"][r["environment"]]["version"]) for r in merged["results"]] == [
        ("mine/a", "1.0"),
        ("mine/a", "2.0"),
        ("mine/b", "1.0"),
    ]


def test_report_leaves_out_its_own_earlier_output_and_takes_known_deviations(run, spec, rounds_away, tmp_path):
    for cases in ({"a": CASE}, {"b": CASE}):
        run(spec(**cases), "--target", rounds_away, out="runs/one")
        assert qconform_here("report", "runs", "--out", "runs/all", cwd=tmp_path).returncode == 1
        assert [result.case for result in read_results(tmp_path / "runs/all").results] == [f"mine/{min(cases)}"]
    qconform_here("draft-known", "runs/all", "--versions", "<3", "--out", "known.toml", cwd=tmp_path)
    run(spec(a=CASE), "--target", rounds_away, out="runs/two", FAKE_VERSION="2.0")
    assert qconform_here("report", "runs", "--known", "known.toml", cwd=tmp_path).returncode == 0


def test_a_misspelt_target_in_known_deviations_gets_a_suggestion(run, spec, rounds_away, tmp_path):
    entry = 'target = "round_away"\nversions = "*"\nop = "Quantize"\ndevice = "CPU"\ncause = "ties-away-from-zero"'
    (tmp_path / "known.toml").write_text(f'format = 1\n[[known]]\n{entry}\nreason = "As in C."')
    done = run(spec(a=CASE), "--target", rounds_away, "--known", "known.toml")
    assert (done.returncode, "did you mean 'rounds_away'" in done.stdout) == (1, True)


def test_a_cut_off_results_file_is_refused(run, spec, faithful, tmp_path):
    run(spec(a=CASE), "--target", faithful)
    path = tmp_path / "out/results.json"
    path.write_bytes(path.read_bytes()[:-20])
    done = qconform_here("report", path, cwd=tmp_path)
    assert (done.returncode, "not a whole JSON file" in done.stderr) == (2, True)
