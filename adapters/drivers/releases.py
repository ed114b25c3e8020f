"""Giving up, by the version alone, on a release that lacks what an adapter calls."""

from __future__ import annotations

import functools
import importlib.metadata
import itertools

from qconform.adapters.api import Unavailable

#: The other names under which a package is published.
_BUILDS = {"onnxruntime": ("onnxruntime-gpu",)}


def since(package: str, oldest: str, what: str = "this adapter") -> None:
    """`what` is not run on an older release."""
    if is_before(package, oldest):
        raise Unavailable(f"{what} needs {package} {oldest} or later, and this is {_installed(package)}")


def is_before(package: str, release: str) -> bool:
    """A build from source that no package describes counts as new."""
    return bool(_installed(package)) and _numbers(_installed(package)) < _numbers(release)


@functools.cache
def _installed(package: str) -> str:
    names = package, *_BUILDS.get(package, ())
    return next((found.version for name in names for found in importlib.metadata.distributions(name=name)), "")


def _numbers(version: str) -> list[int]:
    return [int(part) for part in itertools.takewhile(str.isdigit, version.partition("+")[0].split("."))]
