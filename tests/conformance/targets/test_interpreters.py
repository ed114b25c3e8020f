"""Which Python an environment gets, and what `--python` accepts."""

import sys

import pytest

from qconform.targets.environments import install
from qconform.targets.environments.recipe import PYTHONS, recipe_for
from qconform.targets.manifest import frameworks


@pytest.mark.parametrize(
    ("name", "excluded"),
    [
        ("onnxruntime", {"3.10"}),
        ("torch", {"3.10"}),  # ONNX Runtime goes beside it
        ("paddle", {"3.14"}),
        ("megengine", set(PYTHONS) - {"3.10"}),
    ],
)
def test_an_environment_gets_a_python_that_all_its_frameworks_have_wheels_for(name, excluded):
    assert set(recipe_for(frameworks()[name], "cpu", []).pythons) == set(PYTHONS) - excluded


def test_our_own_python_comes_first_if_it_will_do():
    assert next(install.find_pythons(PYTHONS)) == sys.executable
    others = [version for version in PYTHONS if version != "{}.{}".format(*sys.version_info)]
    assert next(install.find_pythons(others)) != sys.executable


@pytest.mark.parametrize("folder", ["bin", "Scripts", ""])
def test_python_may_name_an_environment_in_any_layout(run, spec, faithful, tmp_path, folder):
    (tmp_path / "env" / folder).mkdir(parents=True)
    (python := tmp_path / "env" / folder / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    assert run(spec(a=(1.0, 0, [3.0])), "--target", faithful, "--python", "env").returncode == 0
