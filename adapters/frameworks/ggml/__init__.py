"""ggml, the C library under llama.cpp, through ctypes."""

from __future__ import annotations

import ctypes
import functools
import os
from pathlib import Path
from typing import Any

from qconform.adapters.api import Unavailable

_VARIABLE = "QCONFORM_GGML"


def start(device: str) -> dict[str, Any]:
    if device != "cpu":
        raise Unavailable("the adapter calls ggml's CPU kernels only")
    base = library("base")
    base.ggml_version.restype = base.ggml_commit.restype = ctypes.c_char_p
    return {"version": base.ggml_version().decode(), "threads": 1, "commit": base.ggml_commit().decode()}


@functools.cache
def library(part: str) -> ctypes.CDLL:
    """`base` has the formats, and `cpu` the kernels."""
    folder = os.environ.get(_VARIABLE)
    if not folder:
        raise Unavailable(f"ggml is no Python package; set {_VARIABLE} to the folder that holds libggml-base")
    names = (f"libggml-{part}.so", f"libggml-{part}.dylib", f"ggml-{part}.dll")
    paths = (Path(folder, inner, name).expanduser().absolute() for inner in ("", "lib", "bin") for name in names)
    if path := next(filter(Path.is_file, paths), None):
        return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    raise Unavailable(f"{_VARIABLE}: {folder} has no libggml-{part}; name the folder of a build with shared libraries")
