"""A bundle runs beside a framework that is already installed, and its results join those of the installation."""

import os
import subprocess

import pytest

from qconform.results.stored import read_results
from support import qconform_here


def test_a_bundles_shard_joins_the_installations(locations, tmp_path):
    python = locations["onnxruntime"].python
    version = subprocess.check_output([python, "-V"], text=True).split()[1]
    assert qconform_here("bundle", "--python-version", version, cwd=tmp_path).returncode == 0
    moved = (tmp_path / "qconform-bundle").rename(tmp_path / "carried over")

    def there(*words):
        bare = {"PATH": os.defpath, "HOME": str(tmp_path / "home")}
        return subprocess.run([python, moved, *words], cwd=tmp_path, env=bare, capture_output=True, text=True)

    run = "run", "--target", "onnxruntime", "--op", "requantize"
    done = there(*run, "--shard", "1/2", "--out", "parts/there")
    assert done.returncode == 0, done.stderr
    assert qconform_here(*run, "--shard", "2/2", "--out", "parts/here", cwd=tmp_path).returncode == 0
    assert qconform_here("report", "parts", "--out", "merged", cwd=tmp_path).returncode == 0
    assert read_results(tmp_path / "merged").complete
    assert "a bundle installs nothing" in there("run", "--target", "litert", "--install").stderr


@pytest.mark.parametrize(("version", "words"), [("3.9", "--python-version"), ("3.12", "exists already")])
def test_a_bundle_is_refused_for_an_unknown_python_and_overwrites_nothing(tmp_path, version, words):
    (tmp_path / "mine.txt").write_text("kept")
    done = qconform_here("bundle", "--python-version", version, "--out", tmp_path)
    assert (done.returncode, words in done.stderr, [path.name for path in tmp_path.iterdir()]) == (
        2,
        True,
        ["mine.txt"],
    )
