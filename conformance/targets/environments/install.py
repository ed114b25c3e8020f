"""Building an environment with uv."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import Timeout
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from qconform.base.errors import UserError
from qconform.base.files import make_folder, read_toml
from qconform.base.privacy import without_url_paths
from qconform.targets.environments.pip_settings import uv_environment, uv_options
from qconform.targets.environments.recipe import READY, Recipe, cache_root, lock_for, package_name
from qconform.targets.tether import run_tethered


class InstallError(Exception):
    """uv could not resolve or install an environment."""

    has_no_solution = False


@dataclass(frozen=True)
class Plan:
    """A resolved environment, not yet downloaded."""

    recipe: Recipe
    python: str
    options: list[str]
    packages: list[dict[str, Any]]

    @property
    def download_bytes(self) -> int:
        """The size of every file that comes from the network, whether or not uv has it cached."""
        return sum(_file(package).get("size", 0) for package in self.packages if _is_remote(package))

    @property
    def unsized(self) -> list[str]:
        """Packages whose index does not give their size."""
        return [p["name"] for p in self.packages if _is_remote(p) and "size" not in _file(p)]


def _file(package: dict[str, Any]) -> dict[str, Any]:
    file: dict[str, Any] = (package.get("wheels") or [package.get("sdist") or package.get("archive", {})])[0]
    return file


def _is_remote(package: dict[str, Any]) -> bool:
    return str(_file(package).get("url", "")).startswith("http")


def run_uv(*arguments: str | Path, stdin: str = "") -> str:
    command = [find_uv_bin(), "--quiet", "--color=never", *arguments]
    # From the cache folder, so that the settings of whatever project the user is in do not apply.
    make_folder(cache_root())
    done = run_tethered(command, stdin, env=uv_environment(), cwd=cache_root())
    if done.returncode:
        words = " ".join(without_url_paths(done.stderr).split())
        error = InstallError(words[-600:] or f"uv ended with status {done.returncode}")
        error.has_no_solution = "No solution found" in words
        raise error
    return done.stdout


def find_pythons(versions: Sequence[str]) -> Iterator[str]:
    """An interpreter for each of these versions: this one first, then those that are installed, newest first.

    The rest are given as versions, which uv downloads.
    """
    own = "{}.{}".format(*sys.version_info)
    yield from [sys.executable] * (own in versions)
    absent = []
    # uv stops at a pyenv shim that is not selected, so look among pyenv's installations first.
    root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for version in (version for version in reversed(versions) if version != own):
        try:
            from_pyenv = max(root.glob(f"versions/{version}.*/bin/python"), default=None)
            yield str(from_pyenv or run_uv("python", "find", "--system", "--no-project", version).strip())
        except InstallError:
            absent.append(version)
    yield from absent


def plan(recipe: Recipe) -> Plan:
    """On the first interpreter for which every package has a build."""
    refusals = []
    for python in find_pythons(recipe.pythons):
        try:
            return _plan_on(recipe, python)
        except InstallError as error:
            if not error.has_no_solution:
                raise
            refusals.append(error)
    raise InstallError(
        f"no Python of {', '.join(recipe.pythons)} has all its packages. {''.join(map(str, refusals[:1]))}"
    )


def _plan_on(recipe: Recipe, python: str) -> Plan:
    options = uv_options()
    if recipe.build.index:
        options += ["--index", recipe.build.index]
    found = _resolve(recipe, python, options)
    for part in (recipe, *recipe.companions):
        own = [p for p in found.packages if canonicalize_name(p["name"]) == package_name(part.requirements[0])]
        if part.build.smaller_with and all(map(_is_remote, own)) and "--index-url" not in options:
            try:
                return _resolve(recipe, python, [*options, *part.build.smaller_with])
            except InstallError:
                pass  # that index is out of reach, and the larger build works as well
    return found


def _resolve(recipe: Recipe, python: str, options: list[str]) -> Plan:
    with tempfile.TemporaryDirectory() as folder:
        lock = Path(folder, "pylock.toml")
        run_uv(
            "pip",
            "compile",
            "-",
            "--python",
            python,
            "-o",
            lock,
            *options,
            stdin="\n".join(recipe.packages),
        )
        return Plan(recipe, python, options, read_toml(lock).get("packages", []))


@contextmanager
def reserved(recipes: Sequence[Recipe], say: Callable[[str], None]) -> Iterator[None]:
    """Keep other runs from planning or building these. Every run locks in one order, so no two wait for each other."""
    make_folder(cache_root())
    with ExitStack() as held:
        for recipe in sorted(recipes, key=lambda recipe: recipe.folder):
            lock = lock_for(recipe.folder)
            try:
                held.enter_context(lock.acquire(timeout=0))
            except Timeout:
                say(f"Waiting for another run that is installing {recipe.framework.name}")
                held.enter_context(lock.acquire())
            except OSError as error:
                advice = "name another folder in QCONFORM_CACHE"
                raise UserError(f"{cache_root()}: cannot write here: {error.strerror}; {advice}") from None
        yield


def build(planned: Plan) -> None:
    """Safe to interrupt. The recipe must be `reserved`."""
    recipe = planned.recipe
    shutil.rmtree(recipe.folder, ignore_errors=True)
    run_uv("venv", "--no-project", "--python", planned.python, recipe.folder)
    run_uv("pip", "install", "--python", recipe.python, *planned.options, *recipe.packages)
    (recipe.folder / READY).write_text("\n".join(recipe.packages) + "\n")
