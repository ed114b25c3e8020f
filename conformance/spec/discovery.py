"""Finding the spec files in a folder, alike for the command line and for pytest. Cheap to import."""

import os
import re
from pathlib import Path

#: A table or key that only a spec has, however TOML lets it be written.
_CASES = re.compile(rb"""^\s*(\[\[?\s*["']?case["']?\s*[].]|["']?case["']?\s*=\s*\[)""", re.MULTILINE | re.IGNORECASE)
_FORMAT = re.compile(rb"""^\s*["']?format["']?\s*=\s*["']?\d""", re.MULTILINE | re.IGNORECASE)
_OUR_OTHER_FILES = re.compile(rb"""^\s*\[*\s*["']?(known|baseline|settings)\b""", re.MULTILINE)
_OP = re.compile(rb"""^\s*["']?(op|inputs)["']?\s*[=.]""", re.MULTILINE)


def is_spec(path: Path) -> bool:
    """Whether a file is meant as a spec. It goes by looks, so that a broken spec is refused and not passed over."""
    if path.suffix.lower() != ".toml":
        return False
    try:
        text = path.read_bytes().replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    except OSError:
        return True
    if _CASES.search(text):
        return True
    kinds = set(_OUR_OTHER_FILES.findall(text))
    return bool(_FORMAT.search(text) and _OP.search(text)) and kinds <= {b"settings"}


def find_specs(folder: Path) -> list[Path]:
    """At any depth, but not in hidden folders or virtual environments."""
    found: list[Path] = []
    visited: set[Path] = set()

    def unreadable(error: OSError) -> None:
        found.append(Path(error.filename))

    for parent, folders, files in os.walk(folder, followlinks=True, onerror=unreadable):
        if (real := Path(parent).resolve()) in visited or (visited and "pyvenv.cfg" in files):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found.extend(filter(is_spec, (Path(parent, name) for name in sorted(files) if not name.startswith("._"))))
    return found
