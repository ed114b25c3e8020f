"""Telling a checkpoint from the other files that `inspect` takes."""

from pathlib import Path


def is_checkpoint(path: Path) -> bool:
    """Go by the name or else the first bytes, so that a damaged file gets the message of its kind."""
    if path.is_dir() or path.name.lower().endswith((".gguf", ".safetensors", ".safetensors.index.json")):
        return True
    return is_gguf(path) or _head(path)[5:] == b"\0\0\0{"


def is_gguf(path: Path) -> bool:
    return _head(path).startswith(b"GGUF") or (path.suffix.lower() == ".gguf" and not path.is_dir())


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(9)
    except OSError:
        return b""
