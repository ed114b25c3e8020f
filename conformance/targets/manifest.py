"""The frameworks and their variants, as each adapter's `adapter.toml` declares them."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from qconform.adapters.worker.folders import FRAMEWORKS
from qconform.base.errors import UserError, unknown
from qconform.base.files import convert, read_toml
from qconform.base.names import covers
from qconform.extensions import loading
from qconform.reference.core.registry import Op


class Build(Struct, frozen=True, forbid_unknown_fields=True):
    """What to install for one device. `{version}` is the framework's, and `{series}` its first two numbers."""

    requirements: list[str]
    #: A further package index.
    index: str | None = None
    #: Options of uv that find a smaller build, where they can be used.
    smaller_with: list[str] = []
    #: Packages that only a few cases need. `--install` adds them, but an environment without them is still used.
    extras: list[str] = []
    #: Likewise other frameworks, at their tested versions, each with the device of its build.
    beside: dict[str, str] = {}


class Variant(Struct, frozen=True, forbid_unknown_fields=True):
    description: str = ""
    #: The only ops, or whole topics, that this API family has.
    only: list[str] | None = None
    #: As the framework's `ops` and `lacks`, for this API family.
    ops: list[str] | None = None
    lacks: dict[str, str] = {}
    #: The only block formats that it has. They may hold wildcards.
    formats: list[str] | None = None


class Manifest(Struct, frozen=True, forbid_unknown_fields=True):
    #: The framework's import name. Where it is missing, the framework is not run.
    module: str = "numpy"
    #: The tested version.
    version: str = ""
    #: By device. With none, the adapter runs in qconform's own environment.
    builds: dict[str, Build] = {}
    #: The platforms and Python versions that have a build. Empty: all that qconform runs on.
    platforms: list[str] = []
    python: list[str] = []
    environment: dict[str, str] = {}
    variants: dict[str, Variant] = {}
    #: What it is and which ops it has, if it has no variants.
    whole: Variant = Variant()
    #: The ops that an outside adapter runs. Without it, each op is tried.
    ops: list[str] | None = None
    #: Of the other ops, or whole topics, those that the framework itself does not have, each with the reason.
    lacks: dict[str, str] = {}
    #: By kind of model file, the variants that `inspect` runs it on. The first is what the runtime uses unless told.
    inspects: dict[str, list[str]] = {}
    #: The base classes of the models that a built-in adapter's `live` module compares, each as package.Name.
    compares: list[str] = []


class Lack(NamedTuple):
    reason: str
    #: The gap is the adapter's, and says nothing of the framework.
    not_yet: bool = False


@dataclass(frozen=True, eq=False)
class Framework:
    name: str
    #: The adapter: a package's folder, or one file.
    path: Path
    manifest: Manifest

    @classmethod
    def read(cls, name: str, path: Path) -> "Framework":
        declared = path / "adapter.toml"
        return cls(name, path, convert(declared, read_toml(declared), Manifest) if declared.is_file() else Manifest())

    @property
    def targets(self) -> list["Target"]:
        return [Target(self, variant) for variant in self.manifest.variants or [""]]

    def module_of(self, op: Op) -> str:
        """The module with the op's function: that of its topic or, in a built-in adapter, whichever defines it."""
        return _definitions(self.path).get(op.name, op.topic) if self.path.parent == FRAMEWORKS else op.topic

    def runs(self, op: Op) -> bool:
        if self.path.parent == FRAMEWORKS:
            return op.name in _definitions(self.path)
        return self.manifest.ops is None or op.name in self.manifest.ops


@functools.cache
def _definitions(adapter: Path) -> dict[str, str]:
    """The module that defines each top-level name. The source is read, since only a worker imports a framework."""
    modules = {file.relative_to(adapter).with_suffix("").parts: file for file in adapter.rglob("*.py")}
    return {
        name: ".".join(parts)
        for parts, file in modules.items()
        if parts[0] not in ("inspection", "live")
        for name in re.findall(r"^(?:def )?(\w+)(?:\(| = )", file.read_text(encoding="utf-8"), re.MULTILINE)
    }


@dataclass(frozen=True)
class Target:
    framework: Framework
    variant: str

    @property
    def name(self) -> str:
        return f"{self.framework.name}/{self.variant}".rstrip("/")

    @property
    def declared(self) -> Variant:
        return self.framework.manifest.variants.get(self.variant, self.framework.manifest.whole)

    def lacks(self, op: Op, params: Mapping[str, Any]) -> Lack | None:
        """Why the target does not run the op, or the block format that `params` name, if its adapter declares that."""
        manifest, declared = self.framework.manifest, self.declared
        reasons = manifest.lacks | declared.lacks
        if reason := reasons.get(op.name) or reasons.get(op.topic):
            return Lack(reason)
        if declared.only is not None and not {op.name, op.topic} & set(declared.only):
            return Lack(f"{op.name} is not part of {declared.description}")
        if not self.framework.runs(op) or (declared.ops is not None and op.name not in declared.ops):
            return Lack(f"the adapter does not yet run {op.name}", not_yet=True)
        formats, wanted = declared.formats, params.get("format")
        if formats is not None and wanted and not any(fnmatchcase(wanted, pattern) for pattern in formats):
            return Lack(f"it has no block format {wanted}")
        return None


@functools.cache
def frameworks() -> dict[str, Framework]:
    """The built-in adapters, and those that installed packages offer. None of them is imported here."""
    folders = [manifest.parent for manifest in sorted(FRAMEWORKS.glob("*/adapter.toml"))]
    paths = {folder.name.replace("_", "-"): folder for folder in folders}
    for name, path in loading.offered():
        if name in paths:
            raise loading.entry_point_error(name, "its name is taken")
        paths[name] = path
    loading.load_installed()
    return {name: Framework.read(name, path) for name, path in paths.items()}


@functools.cache
def _from_file(path: Path) -> Framework:
    if not path.is_file():
        raise UserError(f"--target: there is no file {path}; check the path")
    if path.stem in frameworks():
        raise UserError(f"--target: {path} has the name of a framework; rename the file")
    loading.load(path)
    return Framework(path.stem, path, Manifest())


def select_targets(names: Sequence[str]) -> list[Target]:
    """The targets with these names, in the order given. With none, all of them."""
    everything = [target for framework in frameworks().values() for target in framework.targets]
    chosen: dict[Target, None] = {}
    for name in names:
        if name.endswith(".py"):
            matches = _from_file(Path(name).resolve()).targets
        else:
            matches = [target for target in everything if covers(name, target.name)]
        if not matches:
            choices = dict.fromkeys([*frameworks(), *(target.name for target in everything)])
            raise UserError(f"--target: {unknown('target', name, choices)}")
        chosen.update(dict.fromkeys(matches))
    if len({target.name for target in chosen}) < len(chosen):
        raise UserError("--target: two adapter files have the same name; rename one")
    return list(chosen) or everything
