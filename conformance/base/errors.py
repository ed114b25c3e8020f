"""The one exception that users see as a message rather than a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(Exception):
    """Bad input or a missing prerequisite. The message says where, what, and the next step. Exit status 2."""


class MissingData(UserError):
    """A data set that is not on this machine. A built-in case that needs it is `not_run`."""


def counted(number: int, noun: str) -> str:
    """
    >>> counted(1200, "case")
    '1,200 cases'
    """
    return f"{number:,} {noun}{'s' * (number != 1)}"


def some(names: Sequence[str], most: int) -> str:
    """
    >>> some(["a", "b", "c"], 2)
    'a, b and 1 more'
    """
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def nearest(name: object, choices: Iterable[str]) -> str | None:
    """The choice that a name is most likely a misspelling of."""
    return next(iter(difflib.get_close_matches(str(name).lower(), choices, n=1)), None)


def unknown(kind: str, name: object, choices: Iterable[str]) -> str:
    """Say that a name is not known, and offer the nearest that is.

    >>> unknown("op", "quantise", ["quantize", "lsq"])
    "unknown op 'quantise'; did you mean 'quantize'?"
    """
    names = list(choices)
    if meant := nearest(name, names):
        return f"unknown {kind} {name!r}; did you mean {meant!r}?"
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"unknown {kind} {name!r}; " + (f"choose from {listed}" if names else "remove it")
