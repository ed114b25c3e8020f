"""Other people's implementations: one file, a package, and test vectors."""

import json
import os
import shutil
import subprocess

import numpy as np

from qconform.results.stored import read_results
from support import TESTS, qconform, qconform_here, require_program

EXAMPLES = TESTS.parent / "examples"
SOME = "--op", "quantize", "--case", "near-ties-*", "--case", "quantize/ties"


def causes(results):
    return {name for result in results.results for name in result.explanation}


def test_the_example_adapter_is_short_and_gets_its_habits_named(run, tmp_path):
    assert len((EXAMPLES / "my_kernel.py").read_text().splitlines()) < 50
    assert run("--target", EXAMPLES / "my_kernel.py", "--op", "quantize").returncode == 1
    results = read_results(tmp_path / "out")
    assert causes(results) == {"multiply-by-reciprocal", "ties-away-from-zero"}
    assert {result.verdict for result in results.results} == {"exact", "convention", "unsupported"}


def test_a_package_joins_through_an_entry_point(tmp_path):
    site = tmp_path / "site"
    (site / "mychip_qconform").mkdir(parents=True)
    (site / "mychip_qconform/__init__.py").touch()
    (site / "mychip_qconform/adapter.toml").write_text("[variants.fast]\n[variants.slow]\nonly = ['dequantize']")
    shutil.copy(EXAMPLES / "my_kernel.py", site / "mychip_qconform/quantize.py")
    (site / "mychip-1.0.dist-info").mkdir()
    (site / "mychip-1.0.dist-info/METADATA").write_text("Name: mychip\nVersion: 1.0\n")
    (site / "mychip-1.0.dist-info/entry_points.txt").write_text("[qconform.adapters]\nmychip = mychip_qconform\n")
    environment = os.environ | {"PYTHONPATH": str(site)}
    qconform("run", "--target", "mychip", "--case", "quantize/ties", "--out", tmp_path / "out", env=environment)
    verdicts = {result.target: result.verdict for result in read_results(tmp_path / "out").results}
    assert verdicts == {"mychip/fast": "convention", "mychip/slow": "unsupported"}


def test_the_c_example_is_explained_from_vectors(tmp_path):
    subprocess.run(
        [require_program("cc"), "-O2", "-o", tmp_path / "kernel", EXAMPLES / "quantize.c", "-lm"], check=True
    )
    assert qconform_here("vectors", "export", "v", *SOME, cwd=tmp_path).returncode == 0
    subprocess.run([tmp_path / "kernel", *(tmp_path / "v").iterdir()], check=True)
    assert qconform_here("vectors", "check", "v", "--out", "out", cwd=tmp_path).returncode == 1
    results = read_results(tmp_path / "out")
    assert causes(results) == {"ties-away-from-zero"}
    assert {result.verdict for result in results.results} == {"convention", "not_run"}


def test_vectors_are_judged_from_their_inputs_and_never_overwritten(spec, tmp_path):
    path = spec(**dict.fromkeys(["right", "forged", "cut", "absent"], (1.0, 0, [2.5])))
    qconform_here("vectors", "export", "v", path, cwd=tmp_path)
    home = {folder.name.partition("--")[2]: folder for folder in (tmp_path / "v").iterdir()}
    case = json.loads((home["right"] / "case.json").read_text())
    assert (case["format"], case["case"], case["op"], case["params"]["qmax"]) == (1, "mine/right", "quantize", 127)
    assert qconform_here("vectors", "check", "v", cwd=tmp_path).returncode == 2

    shutil.copy(home["right"] / "expected/y.npy", home["right"] / "outputs")
    for part in ("expected", "outputs"):
        np.save(home["forged"] / part / "y.npy", [9])
    (home["cut"] / "outputs/y.npy").write_bytes(b"\x93NUMPY")
    assert qconform_here("vectors", "export", "v", path, cwd=tmp_path).returncode == 2
    assert qconform_here("vectors", "check", "v", "--out", "out", cwd=tmp_path).returncode == 1
    verdicts = {result.case: result.verdict for result in read_results(tmp_path / "out").results}
    assert verdicts == {"mine/right": "exact", "mine/forged": "deviates", "mine/cut": "error", "mine/absent": "not_run"}


def test_an_adapter_that_names_no_api_gets_a_reproducer(tmp_path):
    (tmp_path / "chip.py").write_text("def quantize(call, x, scale, **others):\n    return {'y': x / scale // 1}\n")
    done = qconform_here("repro", "quantize/ties", "--target", "chip.py", "--out", "repro.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "x / scale // 1" in (tmp_path / "repro.py").read_text()
