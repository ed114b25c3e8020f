"""Reproducers, run in environments that have the framework and no qconform."""

import subprocess

import pytest

from support import qconform


@pytest.mark.parametrize(
    ("case", "target", "shown"),
    [
        ("quantize/divide-or-multiply", "torch/x86", "expected 15 got 16"),
        ("fake_quantize/gradient-outside-range", "paddle/qat", "expected 0.0 got 1.0"),
        ("lsq/clipped-with-zero-point", "megengine", "expected 12.0 got 15.0"),
        ("fake_quantize/ties", "tensorflow/eager", "expected 0.0 got 1.0"),
        ("kernels/rounded-twice", "litert/reference", "expected 0 got 1"),
    ],
)
def test_the_script_shows_the_difference_on_its_own(locations, tmp_path, case, target, shown):
    done = qconform("repro", case, "--target", target, "--out", tmp_path / "repro.py")
    assert done.returncode == 0, done.stderr
    python = locations[target.partition("/")[0]].python
    script = subprocess.run([python, tmp_path / "repro.py"], capture_output=True, text=True, check=False)
    assert (script.returncode, shown in script.stdout) == (1, True)
