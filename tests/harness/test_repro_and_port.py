import subprocess
import sys

import pytest

from support import qconform_here


def run_script(path):
    assert "import qconform" not in path.read_text()
    assert "from qconform" not in path.read_text()
    return subprocess.run([sys.executable, path], capture_output=True, text=True, check=False)


def test_repro_shrinks_to_one_element_and_the_script_shows_it(rounds_away, tmp_path):
    done = qconform_here("repro", "near-ties-int8-scale1.0", "--target", rounds_away, "--out", tmp_path / "r.py")
    assert "several cases" in done.stderr
    done = qconform_here(
        "repro", "quantize/near-ties-int8-scale1.0", "--target", rounds_away, "--out", tmp_path / "r.py"
    )
    assert "input elements: 1 of 509" in done.stdout, done.stderr
    shown = run_script(tmp_path / "r.py")
    assert (shown.returncode, "y[0]: expected" in shown.stdout) == (1, True)
    assert "ties-away-from-zero" in (tmp_path / "r.py").read_text()


@pytest.mark.parametrize(
    ("scale", "last_words"), [(101, "no such kernel"), (102, "about to abort"), (110, "got (1, 1)")]
)
def test_errors_crashes_and_wrong_shapes_reproduce(spec, faithful, tmp_path, scale, last_words):
    path = spec(bad=(scale, 0, [1.0, 2.0]))
    done = qconform_here("repro", "mine/bad", "--spec", path, "--target", faithful, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert last_words in run_script(tmp_path / "repro_mine_bad_faithful.py").stderr


def test_a_passing_case_has_no_reproducer(faithful, tmp_path):
    done = qconform_here("repro", "quantize/ties", "--target", faithful, cwd=tmp_path)
    assert (done.returncode, "nothing to reproduce" in done.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_port_names_what_differs_with_an_input_a_share_and_a_verified_setting(faithful, rounds_away):
    done = qconform_here("port", faithful, rounds_away, "--op", "quantize")
    assert done.returncode == 0, done.stderr
    _, reciprocal, ties = done.stdout.split("  only rounds_away: ")
    assert "outputs move" in done.stdout
    assert reciprocal.startswith("multiply-by-reciprocal")
    assert "x = [1.55]" in reciprocal
    assert "goes from 15 to 16" in reciprocal
    assert "to avoid it: use scales that are powers of two" in reciprocal
    assert ties.startswith("ties-away-from-zero")
    assert "to avoid it" not in ties


def test_port_to_the_same_arithmetic_changes_nothing(rounds_away):
    assert "the two agree on every case" in qconform_here("port", rounds_away, rounds_away, "--op", "quantize").stdout
