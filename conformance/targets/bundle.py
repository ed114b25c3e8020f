"""A folder that runs qconform on a machine without a network, beside the frameworks that are installed there."""

import importlib
import importlib.metadata
import shutil
import sys
import tempfile
from pathlib import Path

from packaging.requirements import Requirement

from qconform.base.errors import UserError, unknown
from qconform.base.files import make_folder
from qconform.targets.environments.install import InstallError, run_uv
from qconform.targets.environments.pip_settings import uv_options
from qconform.targets.environments.recipe import PYTHONS

#: NumPy is there wherever a framework is, and uv serves only `--install`.
_LEFT_OUT = ("numpy", "uv")
_LAUNCHER = '''"""Run this folder as the `qconform` command: python THIS_FOLDER run ..."""

import importlib.util
import sys

if sys.version_info[:2] != {version!r} or not importlib.util.find_spec("numpy"):
    problem = "this bundle needs Python {python} with NumPy; use that, or build it again with --python-version"
    sys.stderr.write("error: " + problem + "\\n")
    sys.exit(2)

from qconform.cli import main

main()
'''


def build(folder: Path, python: str, platform: str | None) -> int:
    """Returns the bundle's size in bytes. It appears whole or not at all."""
    if python not in PYTHONS:
        raise UserError(f"--python-version: {unknown('version', python, PYTHONS)}")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder}: exists already; remove it, or name another folder with --out")
    make_folder(folder.absolute().parent)
    with tempfile.TemporaryDirectory(dir=folder.absolute().parent, prefix=".qconform-") as scratch:
        draft = Path(scratch, "bundle")
        _add_dependencies(draft, python, platform)
        _add_qconform(draft)
        version = tuple(map(int, python.split(".")))
        (draft / "__main__.py").write_text(_LAUNCHER.format(version=version, python=python))
        if folder.exists():
            folder.rmdir()
        draft.rename(folder)
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _add_dependencies(folder: Path, python: str, platform: str | None) -> None:
    requirements = map(Requirement, importlib.metadata.requires("qconform") or [])
    needed = [str(item) for item in requirements if "extra" not in str(item.marker) and item.name not in _LEFT_OUT]
    where = ["--python", sys.executable, "--python-version", python, "--only-binary=:all:", *uv_options()]
    where += ["--python-platform", platform] if platform else []
    try:
        pins = run_uv("pip", "compile", "-", "--no-emit-package=numpy", *where, stdin="\n".join(needed))
        run_uv("pip", "install", "--no-deps", "--link-mode=copy", "--target", folder, "-r", "-", *where, stdin=pins)
    except InstallError as error:
        raise UserError(
            f"the bundle's packages could not be fetched: {error} Check the network and --platform."
        ) from None
    shutil.rmtree(folder / "bin", ignore_errors=True)  # their first lines name this machine's interpreter


def _add_qconform(folder: Path) -> None:
    """From the files that are running, so that the bundle's results merge with this installation's."""
    for package in ("qconform", "qconform.adapters", "qconform.reference", "qconform.specs"):
        source = Path(importlib.import_module(package).__file__ or "").parent
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, folder.joinpath(*package.split(".")), ignore=ignored, dirs_exist_ok=True)
    version = importlib.metadata.version("qconform")
    (info := folder / f"qconform-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: qconform\nVersion: {version}\n")
