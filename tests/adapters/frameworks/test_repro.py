"""Reproducers, run in environments that have the framework and no qconform."""

import subprocess

import pytest

from support import TESTS, qconform_here


@pytest.mark.parametrize(
    ("case", "target", "shown", "most_lines"),
    [
        ("fake_quantize/huge-per-channel-int8", "torch/x86", "expected 3.937, got -3.968", 20),
        ("fake_quantize/gradient-outside-range", "paddle/qat", "expected 0.0, got 1.0", 20),
        ("lsq/clipped-with-zero-point", "megengine", "expected 12.0, got 15.0", 25),
        ("fake_quantize/ties", "tensorflow/xla", "expected 0.0, got 1.0", 25),
        ("kernels/rounded-twice", "litert/reference", "expected 0, got 1", 60),
        ("elementwise/equal-sums-length1", "onnxruntime/optimized", "expected 1, got 2", 40),
        ("embedding/two-rows", "tflite-micro", "expected 1.5, got 3.0", 60),
    ],
)
def test_a_short_script_shows_the_difference_on_its_own(locations, tmp_path, case, target, shown, most_lines):
    done = qconform_here("repro", case, "--target", target, "--out", tmp_path / "repro.py")
    assert done.returncode == 0, done.stderr
    assert len((tmp_path / "repro.py").read_text().splitlines()) <= most_lines
    python = locations[target.partition("/")[0]].python
    script = subprocess.run([python, tmp_path / "repro.py"], capture_output=True, text=True, check=False)
    assert (script.returncode, f"AssertionError: {shown}" in script.stderr) == (1, True), script.stderr


@pytest.mark.parametrize("script", sorted((TESTS.parent / "examples/faults").glob("*.py")), ids=lambda path: path.stem)
def test_the_scripts_of_the_worst_faults_still_show_them(locations, thorough, script):
    if not thorough:
        pytest.skip("needs --thorough")
    framework = script.read_text().split()[1].partition("/")[0]
    shown = subprocess.run([locations[framework].python, script], capture_output=True, text=True, check=False)
    assert "AssertionError: expected" in shown.stderr
