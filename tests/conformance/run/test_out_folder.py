"""What `--out` holds is this command's, and `--resume` keeps only what still holds."""

import json
import shutil
import subprocess

import pytest

from qconform.results.stored import read_results
from support import qconform_here, require_program

FINE = (1.0, 0, [3.0])
KERNELS = {
    "adapter": "{offset}",
    "module": "__import__('kernel').OFFSET",
    "data": "int(open('offset.txt').read())",
    "library": "__import__('ctypes').CDLL('./kernel.so').offset()",
}


@pytest.mark.parametrize(
    "words",
    [
        ["run", "--op", "quantise"],
        ["run", "--no-such-flag"],
        ["inspect", "gone.onnx"],
        ["vectors", "check", "gone"],
        ["report", "gone"],
    ],
)
def test_a_command_that_cannot_run_leaves_nothing_green_and_loses_nothing(run, spec, faithful, tmp_path, words):
    first, out = run(spec(a=FINE), "--target", faithful), tmp_path / "out"
    assert qconform_here("report", "out", "--out", "out", cwd=tmp_path).returncode == 0
    for _ in range(2):
        assert qconform_here(*words, "--out", "out", cwd=tmp_path).returncode == 2
    assert (read_results(out).status, qconform_here("report", "out", cwd=tmp_path).returncode) == (2, 2)
    assert "NOT PROVEN" in (out / "report.html").read_text()
    assert not (out / "junit.xml").exists() or 'errors="1"' in (out / "junit.xml").read_text()
    assert json.loads((out / "results.previous.json").read_text())["results"] == first.file["results"]


def test_a_report_with_bad_input_spares_the_results_that_it_was_to_read(run, spec, faithful, tmp_path):
    run(spec(a=FINE), "--target", faithful)
    assert qconform_here("report", "out", "--out", "out", "--known", "gone.toml", cwd=tmp_path).returncode == 2
    assert read_results(tmp_path / "out").status == 0


@pytest.mark.parametrize("name", ["results.json", "report.html", "summary.md", "junit.xml", "results.csv"])
def test_a_file_of_the_users_is_never_overwritten(run, spec, faithful, tmp_path, name):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / name).write_text('{"results": [0.93]}')
    run(spec(a=FINE), "--target", faithful)
    ran = qconform_here("run", "mine.toml", "--target", faithful, "--out", "mine", cwd=tmp_path)
    merged = qconform_here("report", "out", "--out", "mine", cwd=tmp_path)
    assert (ran.returncode, merged.returncode) == (2 * (name in ("results.json", "report.html")), 2)
    assert f"{name}: qconform did not write this file" in merged.stderr
    assert (tmp_path / "mine" / name).read_text() == '{"results": [0.93]}'


def build(folder, part, offset):
    """Each build has the same version, and loads its kernel only when a case needs it."""
    adapter = f"def quantize(call, x, **params):\n    return {{'y': x + {KERNELS[part].format(offset=offset)}}}\n"
    if not (folder / "chip.py").exists() or part == "adapter":
        (folder / "chip.py").write_text(adapter)
    (folder / "kernel.py").write_text(f"OFFSET = {offset}")
    (folder / "offset.txt").write_text(str(offset))
    if part == "library":
        source = f"int offset(void) {{ return {offset}; }}".encode()
        subprocess.run(
            [require_program("cc"), "-shared", "-xc", "-", "-o", folder / "kernel.so"], input=source, check=True
        )


@pytest.mark.parametrize("part", KERNELS)
def test_resume_reuses_nothing_of_another_build(run, spec, tmp_path, part):
    arguments, path = (spec(a=FINE), "--target", "chip.py", "--resume"), {"PYTHONPATH": str(tmp_path)}
    build(tmp_path, part, 0)
    first = run(*arguments, **path)
    assert (first.returncode, run(*arguments, **path).cases) == (0, first.cases)
    build(tmp_path, part, 40)
    assert run(*arguments, **path).cases["a"]["verdict"] == "deviates"


def test_resume_tries_a_timeout_again(run, spec, faithful):
    arguments = spec(a=(103, 0, [3.0])), "--target", faithful, "--resume"
    assert run(*arguments, "--timeout", 0.5).cases["a"]["verdict"] == "timeout"
    assert run(*arguments, FAKE_MENDED="1").returncode == 0


def test_a_narrower_resume_keeps_the_rest_but_not_as_another_builds(run, spec, faithful, tmp_path):
    adapter = shutil.copy(faithful, tmp_path)
    arguments = spec(a=FINE, b=FINE), "--target", adapter, "--resume"
    first = run(*arguments)
    narrow = run(*arguments, "--case", "a")
    assert (narrow.returncode, narrow.cases) == (0, first.cases)
    (tmp_path / faithful.name).write_text(faithful.read_text() + "\nEDITED = True\n")
    mixed = run(*arguments, "--case", "a")
    assert (mixed.returncode, sorted(mixed.cases), "before its files changed" in mixed.stderr) == (2, ["a", "b"], True)
    whole = run(*arguments)
    assert (whole.returncode, whole.cases["b"]["seconds"] != first.cases["b"]["seconds"]) == (0, True)
    assert list(run(spec(a=FINE), *arguments[1:]).cases) == ["a"]


def test_clean_removes_a_link_and_not_what_it_points_to(tmp_path):
    own, link = tmp_path / "own", tmp_path / "cache/environments/torch-2.13.0-cpu-0123abcd"
    own.mkdir()
    (own / "qconform-ready.txt").touch()
    link.parent.mkdir(parents=True)
    link.symlink_to(own)
    assert qconform_here("clean", env={"QCONFORM_CACHE": str(tmp_path / "cache")}).returncode == 0
    assert (link.is_symlink(), (own / "qconform-ready.txt").exists()) == (False, True)
