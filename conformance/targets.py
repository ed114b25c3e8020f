"""The frameworks and their variants, as each adapter's `adapter.toml` declares them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

import qconform.adapters
from qconform.errors import UserError, unknown
from qconform.files import convert, read_toml
from qconform.reference.registry import Op

ADAPTERS = Path(qconform.adapters.__file__).parent
DEVICES = ("cpu", "cuda")


class Build(Struct, frozen=True, forbid_unknown_fields=True):
    """What to install for one device. `{version}` is the framework's, and `{series}` its first two numbers."""

    requirements: list[str]
    #: A further package index.
    index: str | None = None
    #: Options of uv that find a smaller build, where they can be used.
    smaller_with: list[str] = []


class Variant(Struct, frozen=True, forbid_unknown_fields=True):
    description: str = ""
    #: The only ops, or whole topics, that this API family has.
    only: list[str] | None = None


class Manifest(Struct, frozen=True, forbid_unknown_fields=True):
    module: str
    #: The tested version.
    version: str
    builds: dict[str, Build]
    #: The platforms and Python versions that have a build. Empty: all.
    platforms: list[str] = []
    python: list[str] = []
    environment: dict[str, str] = {}
    variants: dict[str, Variant] = {}
    #: Ops, or whole topics, that the framework does not have, each with the reason.
    lacks: dict[str, str] = {}


@dataclass(frozen=True, eq=False)
class Framework:
    name: str
    folder: Path
    manifest: Manifest

    @classmethod
    def read(cls, folder: Path) -> "Framework":
        path = folder / "adapter.toml"
        return cls(folder.name, folder, convert(path, read_toml(path), Manifest))

    @property
    def targets(self) -> list["Target"]:
        return [Target(self, variant) for variant in self.manifest.variants or [""]]


@dataclass(frozen=True)
class Target:
    framework: Framework
    variant: str

    @property
    def name(self) -> str:
        return f"{self.framework.name}/{self.variant}".rstrip("/")

    @property
    def declared(self) -> Variant:
        return self.framework.manifest.variants.get(self.variant, Variant())

    def lacks(self, op: Op) -> str | None:
        """The reason, if the adapter declares that this target does not have the op."""
        if self.declared.only is not None and not {op.name, op.topic} & set(self.declared.only):
            return f"{op.name} is not part of {self.declared.description}"
        lacking = self.framework.manifest.lacks
        return lacking.get(op.name) or lacking.get(op.topic)


@functools.cache
def frameworks() -> dict[str, Framework]:
    found = (Framework.read(path.parent) for path in sorted(ADAPTERS.glob("*/adapter.toml")))
    return {framework.name: framework for framework in found}


def covers(selector: str, target: str) -> bool:
    """Whether a name stands for this target: its own name, or its framework's."""
    return selector in (target, target.partition("/")[0])


def select_targets(names: Sequence[str]) -> list[Target]:
    """The targets with these names, in the order given. With none, all of them."""
    everything = [target for framework in frameworks().values() for target in framework.targets]
    chosen: dict[Target, None] = {}
    for name in names:
        matches = [target for target in everything if covers(name, target.name)]
        if not matches:
            choices = dict.fromkeys([*frameworks(), *(target.name for target in everything)])
            raise UserError(f"--target: {unknown('target', name, choices)}")
        chosen.update(dict.fromkeys(matches))
    return list(chosen) or everything
