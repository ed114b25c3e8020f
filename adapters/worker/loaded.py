"""Which code a worker runs, so that results of two builds are never taken for those of one."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import stat
import sys
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qconform.adapters.worker.folders import ADAPTERS, FRAMEWORKS

#: The size and the time of the last change of each file, by path.
Stamps = dict[str, list[int]]


def stamp(path: str) -> list[int] | None:
    try:
        found = Path(path).stat()
    except (OSError, ValueError):
        return None
    return [found.st_size, found.st_mtime_ns] if stat.S_ISREG(found.st_mode) else None


def module_files(prefix: str = "") -> set[str]:
    """Without touching an attribute, since frameworks have modules that import themselves at the first touch."""
    files = set()
    for name, module in list(sys.modules.items()):
        with contextlib.suppress(AttributeError):
            file = object.__getattribute__(module, "__dict__").get("__file__")
            files |= {file} if isinstance(file, str) and name.startswith(prefix) else set()
    return files


def code_digest(adapter: Path) -> str:
    """Of the adapter's source and of the imported Python files that no package holds. It is the same on any machine."""
    root = ADAPTERS if adapter.parent == FRAMEWORKS else adapter
    own = {*root.rglob("*.py"), *root.rglob("adapter.toml")} if root.is_dir() else {root}
    for file in map(Path, module_files()):
        installed = any(part.endswith("-packages") for part in file.parts)
        ours_or_pythons = file.is_relative_to(ADAPTERS) or file.is_relative_to(sysconfig.get_path("stdlib"))
        own |= {file} if file.suffix == ".py" and not (installed or ours_or_pythons) and file.is_file() else set()
    return _digest(sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in own))


def packages_digest() -> str:
    """Of the names and versions of all that is installed."""
    return _digest(sorted({path.name for folder in sys.path for path in Path(folder).glob("*.dist-info")}))


def _digest(parts: list[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:12]


class Loaded:
    """The files that this process has imported or mapped and, for an outside adapter, also read or started."""

    def __init__(self, adapter: Path) -> None:
        self._started, self._modules = time.time_ns(), 0
        self._seen: set[str] = set()
        self._touched = {str(adapter)}
        self._written: set[str] = set()
        if adapter.parent != FRAMEWORKS:
            sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
            (self._written if writes else self._touched).update(_paths(arguments[:1]))
        elif event == "ctypes.dlopen":
            self._touched.update(_paths(arguments))
        elif event in ("subprocess.Popen", "os.system"):
            command = arguments[1] if event == "subprocess.Popen" else arguments[0]
            words = [
                word for item in _paths(command if isinstance(command, list) else [command]) for word in _words(item)
            ]
            self._touched.update(words)

    def news(self) -> Stamps:
        """Those not reported before. What the worker has written itself is left out."""
        found, self._touched = self._touched - self._seen, set()
        if found or len(sys.modules) != self._modules:
            self._modules = len(sys.modules)
            found = (found | module_files() | _mapped()) - self._seen
        self._seen |= found
        stamps = {str(Path(path).absolute()): stamp(path) for path in found - self._written}
        return {
            path: made
            for path, made in stamps.items()
            if made and not self._started <= made[1] <= time.time_ns()
            if not path.startswith(("/proc/", "/sys/", "/dev/")) and "__pycache__" not in path
        }


def _paths(values: Any) -> Iterator[str]:
    return (os.fsdecode(value) for value in values if isinstance(value, str | bytes | os.PathLike))


def _words(argument: str) -> list[str]:
    """What a command's argument may name: itself, or as a line for a shell its words; each also as a program."""
    return [name for word in {argument, *argument.split()} for name in (word, shutil.which(word)) if name]


def _mapped() -> set[str]:
    """The shared libraries, where the system lists them."""
    try:
        lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return set()
    return {line[line.index("/") :] for line in lines if "/" in line}
