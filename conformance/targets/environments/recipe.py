"""What one framework's environment must contain, and where it is cached."""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs
from filelock import FileLock
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from qconform.base.errors import UserError, unknown
from qconform.targets.manifest import Build, Framework, frameworks

#: Written last, so an environment without it was interrupted.
READY = "qconform-ready.txt"
#: The versions of Python on which qconform and its workers are tested.
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")


def cache_home() -> Path:
    return Path(os.environ.get("QCONFORM_CACHE") or platformdirs.user_cache_dir("qconform")).absolute()


def cache_root() -> Path:
    return cache_home() / "environments"


def package_name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


@dataclass(frozen=True)
class Recipe:
    framework: Framework
    device: str
    version: str
    #: The framework's own package comes first.
    requirements: tuple[str, ...]
    #: The user asked for these versions, so no other installation will do.
    pinned: bool
    #: The frameworks that are installed beside it.
    companions: tuple["Recipe", ...] = ()

    @property
    def build(self) -> Build:
        return self.framework.manifest.builds[self.device]

    @property
    def packages(self) -> tuple[str, ...]:
        """All that `--install` puts in the environment."""
        beside = (item for companion in self.companions for item in companion.requirements)
        return tuple(dict.fromkeys([*self.requirements, *self.build.extras, *beside]))

    @property
    def pythons(self) -> list[str]:
        """The versions of Python to try. Only of the tested releases is it known which have a wheel."""
        lists = [part.framework.manifest.python for part in (self, *self.companions) if not part.pinned]
        declared = dict.fromkeys([*(version for versions in lists for version in versions), *PYTHONS])
        return [version for version in declared if all(version in versions for versions in lists if versions)]

    @property
    def folder(self) -> Path:
        digest = hashlib.sha256(" ".join(self.packages).encode()).hexdigest()[:8]
        return cache_root() / f"{self.framework.name}-{self.version}-{self.device}-{digest}"

    @property
    def python(self) -> Path:
        return self.folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

    @property
    def is_built(self) -> bool:
        return (self.folder / READY).exists() and self.python.exists()


def recipe_for(framework: Framework, device: str, pins: Sequence[str]) -> Recipe:
    """The tested versions, changed by pins such as `torch==2.12.0` or `torchao==0.17.0`."""
    own = _alone(framework, device, pins)
    companions = tuple(_alone(frameworks()[name], build, pins) for name, build in own.build.beside.items())
    return replace(own, companions=companions)


def _alone(framework: Framework, device: str, pins: Sequence[str]) -> Recipe:
    wanted = dict(_parse_pin(pin) for pin in pins)
    packages = [_package(template) for template in framework.manifest.builds[device].requirements]
    version = wanted.get(framework.name) or wanted.get(packages[0]) or framework.manifest.version
    series = ".".join(version.split(".")[:2])
    requirements = [
        f"{package}=={wanted[package]}"
        if package in wanted and package != packages[0]
        else template.format(version=version, series=series)
        for package, template in zip(packages, framework.manifest.builds[device].requirements, strict=True)
    ]
    pinned = not wanted.keys().isdisjoint([framework.name, *packages])
    return Recipe(framework, device, version, tuple(requirements), pinned)


def _package(template: str) -> str:
    return package_name(template.format(version="1.0", series="1.0"))


def _parse_pin(pin: str) -> tuple[str, str]:
    match = re.fullmatch(r"\s*([\w.-]+)\s*==?\s*(\d[\w.+!]*)\s*", pin)
    try:
        name = package_name(f"{match[1]}=={match[2]}" if match else "")
    except InvalidRequirement:
        raise UserError(f"--pin: {pin!r} is not a name and a version; write it like torch==2.12.0") from None
    builds = [build for framework in frameworks().values() for build in framework.manifest.builds.values()]
    choices = dict.fromkeys([*frameworks(), *(_package(item) for build in builds for item in build.requirements)])
    if match is None or name not in choices:
        raise UserError(f"--pin: {unknown('package', name, choices)}")
    return name, match[2]


def lock_for(folder: Path) -> FileLock:
    return FileLock(folder.with_name(f"{folder.name}.lock"))


def cached_folders(names: Sequence[str] = ()) -> list[Path]:
    """The cached environments of these frameworks, or of all. Only folders named as `Recipe.folder` names them."""
    for name in names:
        if name not in frameworks():
            raise UserError(unknown("framework", name, frameworks()))
    pattern = re.compile(rf"({'|'.join(map(re.escape, names)) or '.+'})-\d.*-(cpu|cuda)-[0-9a-f]{{8}}")
    named = (path for path in cache_root().glob("*") if pattern.fullmatch(path.name))
    return sorted(path for path in named if path.is_dir() or path.is_symlink())


def remove(folder: Path) -> None:
    """Of a link, only the link: what it points to is the user's."""
    try:
        with lock_for(folder):
            if folder.is_symlink():
                folder.unlink()
            else:
                (folder / READY).unlink(missing_ok=True)
                shutil.rmtree(folder)
    except OSError as error:
        raise UserError(f"{folder}: cannot remove it: {error.strerror}; remove it yourself") from None
