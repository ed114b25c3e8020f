"""`qconform.live`, in each framework's own interpreter. The cases are in live/, and run under a pytest of their own."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

import qconform
import qconform.adapters
import qconform.specs
from qconform.targets.environments.pip_settings import uv_environment, uv_options
from qconform.targets.manifest import frameworks

CASES = Path(__file__).parent / "live"


def run(command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, **options)
    if done.returncode:
        pytest.fail(f"{Path(command[0]).name} exited with {done.returncode}:\n{done.stdout}", pytrace=False)


def add_qconform(python, folder):
    """Put qconform, pytest and what they need in a folder, since the framework's environment is not ours to change."""
    install = [find_uv_bin(), "pip", "install", "--quiet", "--python", python, "--target", folder, *uv_options()]
    run([*install, "jinja2", "msgspec", "pytest", "tomli"], env=uv_environment(), cwd=folder.parent)
    for package in (qconform, qconform.adapters, qconform.specs):  # they lie apart in an editable install
        shutil.copytree(package.__path__[0], folder.joinpath(*package.__name__.split(".")), dirs_exist_ok=True)


@pytest.mark.parametrize("framework", ["torch", "paddle", "megengine", "tensorflow"])
def test_live_models(framework, locations, tmp_path):
    python = locations[framework].python
    add_qconform(python, tmp_path / "path")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    settings = {"PYTHONPATH": str(tmp_path / "path"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OMP_NUM_THREADS": "1"}
    files = sorted(CASES.glob(f"in_{framework}*.py"))
    run(
        [python, "-m", "pytest", "-c", CASES / "pytest.ini", "--basetemp", tmp_path / "inner", *files],
        env=inherited | frameworks()[framework].manifest.environment | settings,
        cwd=tmp_path,
        timeout=900,
    )
