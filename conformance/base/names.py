"""How the names that users give choose targets and cases."""

import fnmatch
import re
import unicodedata
from pathlib import Path

DEVICES = ("cpu", "cuda")


def covers(selector: str, target: str) -> bool:
    """Whether a name stands for this target: its own name, its framework's, or its adapter's file."""
    if selector.endswith(".py"):
        return Path(selector).stem == target
    return selector in (target, target.partition("/")[0])


def matches(name: str, pattern: str) -> bool:
    """Whether `--case` with this pattern chooses the case of this name."""
    name, pattern = (unicodedata.normalize("NFC", text) for text in (name, pattern))
    return pattern == name or any(fnmatch.fnmatchcase(text, pattern) for text in (name, name.partition("/")[2]))


def in_order(name: str) -> str:
    """A key that sorts layer 2 before layer 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
