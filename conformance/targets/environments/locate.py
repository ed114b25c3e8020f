"""Deciding which interpreter serves each framework."""

import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement

from qconform.base.errors import UserError
from qconform.targets import host
from qconform.targets.environments.recipe import Recipe, recipe_for
from qconform.targets.manifest import Framework


class Location(Struct, frozen=True):
    """An interpreter, or why there is none."""

    python: str | None = None
    note: str = ""
    #: It was to be installed and could not be.
    failed: bool = False
    #: The options that chose it, which a command must repeat to get the same versions.
    options: tuple[str, ...] = ()


def find(framework: Framework, device: str, pins: Sequence[str] = ()) -> tuple[Location, Recipe | None]:
    """What is there now, and the recipe that `--install` would build if that is not everything."""
    manifest = framework.manifest
    here = Location(sys.executable, "this environment")
    if not manifest.builds:
        return here, None
    if device not in manifest.builds:
        return Location(note=f"{framework.name} has no {device} build"), None
    recipe = recipe_for(framework, device, pins)
    importable = importlib.util.find_spec(manifest.module) is not None and _is_installed(recipe.requirements[0], False)
    if importable and all(_is_installed(item, recipe.pinned) for item in recipe.requirements):
        return here, None
    if recipe.is_built:
        return Location(str(recipe.python), "cached environment"), None
    buildable = not manifest.platforms or host.platform_name() in manifest.platforms
    if importable and not recipe.pinned:
        return here, recipe if buildable else None
    if not buildable:
        return Location(note=f"{framework.name} has no build for {host.platform_name()}"), None
    advice = "add --install, or name its environment with --python"
    return Location(note=f"{framework.name} {recipe.version} is not installed; {advice}"), recipe


def _is_installed(requirement: str, at_that_version: bool) -> bool:
    wanted = Requirement(requirement)
    try:
        version = importlib.metadata.version(wanted.name)
    except importlib.metadata.PackageNotFoundError:
        return False
    return not at_that_version or wanted.specifier.contains(version, prereleases=True)


def locate(
    frameworks: Sequence[Framework],
    device: str,
    pins: Sequence[str],
    python: str | None,
    install: bool,
    say: Callable[[str], None],
) -> dict[str, Location]:
    if device == "cuda" and not host.gpu_count():
        raise UserError("--device cuda: no CUDA GPU was found; check the driver, or use --device cpu")
    if python is not None:
        if install or pins:
            raise UserError("--python tests an environment as it is; leave out --install and --pin")
        own = Location(_own_interpreter(python), "--python", options=("--python", python))
        return {framework.name: own for framework in frameworks}
    found = {framework.name: find(framework, device, pins) for framework in frameworks}
    locations = {name: location for name, (location, _) in found.items()}
    recipes = [recipe for _, recipe in found.values() if recipe]
    if install and recipes:
        if importlib.util.find_spec("uv") is None:
            raise UserError("--install: a bundle installs nothing; leave it out, or name an environment with --python")
        from qconform.targets.environments.install import reserved

        try:
            with reserved(recipes, say):
                locations |= _install(recipes, say)
        except KeyboardInterrupt:
            raise UserError("--install was interrupted; run it again, and what was finished is kept") from None
    for framework in frameworks:
        if device in framework.manifest.builds:
            own_pins = (pin for pin in pins if recipe_for(framework, device, [pin]).pinned)
            options = tuple(word for pin in own_pins for word in ("--pin", pin))
            locations[framework.name] = replace(locations[framework.name], options=options)
    return locations


def _own_interpreter(python: str) -> str:
    """Accepts a command, a path, or the folder of a virtual environment. Links stay: they select the environment."""
    folders = (str(Path(python, part)) for part in ("bin", "Scripts", ""))  # conda on Windows has it at the top
    path = shutil.which("python", path=os.pathsep.join(folders)) or shutil.which(python)  # a folder may be named `env`
    if path is None:
        raise UserError(f"--python: {python} is not a program; give the path of a Python interpreter")
    try:
        works = subprocess.run(
            [path, "-c", "import sys; print(42 + (sys.version_info >= (3, 10)))"],
            capture_output=True,
            timeout=60,
            check=False,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        works = b""
    if works.strip().endswith(b"42"):
        raise UserError(f"--python: {python} is older than Python 3.10, which qconform's workers need; use a newer one")
    if not works.strip().endswith(b"43"):
        raise UserError(f"--python: {python} does not run Python code; give the path of a working interpreter")
    return str(Path(path).absolute())


def _install(recipes: Sequence[Recipe], say: Callable[[str], None]) -> dict[str, Location]:
    from qconform.targets.environments import install

    locations = {recipe.framework.name: Location(str(recipe.python), "cached environment") for recipe in recipes}

    def fail(recipe: Recipe, error: Exception) -> None:
        note = f"{recipe.framework.name} {recipe.version} could not be installed: {error}"
        advice = "Check the network, the disk and the version, or install it yourself and use --python."
        locations[recipe.framework.name] = Location(note=f"{note} {advice}", failed=True)

    plans = []
    for recipe in (recipe for recipe in recipes if not recipe.is_built):  # another run may just have built it
        try:
            plans.append(install.plan(recipe))
        except (install.InstallError, OSError) as error:
            fail(recipe, error)
    if plans:
        total = sum(plan.download_bytes for plan in plans)
        say(f"Will download up to {total / 1e6:,.0f} MB, into {plans[0].recipe.folder.parent}:")
    for plan in plans:
        extra = f", plus {', '.join(plan.unsized)} of unknown size" if plan.unsized else ""
        say(f"  {plan.recipe.framework.name} {plan.recipe.version}: {plan.download_bytes / 1e6:,.0f} MB{extra}")
    for plan in plans:
        say(f"Installing {plan.recipe.framework.name} {plan.recipe.version}")
        try:
            install.build(plan)
        except (install.InstallError, OSError) as error:
            fail(plan.recipe, error)
    return locations
