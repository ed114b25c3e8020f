"""Many case names in a few lines. Unlike a wildcard, a line stands for exactly the names that it was made from."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import quote, unquote

from qconform.base.errors import UserError

MOST_NAMES = 1_000_000
#: Of one pair of braces, in characters.
_WIDEST = 200


def contract(names: Iterable[str]) -> list[str]:
    """Join the names that differ in one word.

    >>> contract(["q/ties-int8-a", "q/ties-int8-b", "q/ties-uint8-a", "q/ties-uint8-b", "q/edges"])
    ['q/edges', 'q/ties-{int8,uint8}-{a,b}']
    """
    rows = {tuple(re.split("([/-])", re.sub("[{},%]", lambda sign: quote(sign[0]), name))) for name in names}
    for place in reversed(range(0, max(map(len, rows), default=0), 2)):
        words: dict[tuple[tuple[str, ...], tuple[str, ...]], list[str]] = defaultdict(list)
        for row in sorted(rows):
            words[row[:place], row[place + 1 :]] += row[place : place + 1]
        whole = {row for row in rows if len(row) <= place}
        rows = whole | {(*head, group, *tail) for (head, tail), some in words.items() for group in _groups(some)}
    return sorted("".join(row) for row in rows)


def _groups(words: list[str]) -> Iterable[str]:
    ordered = sorted(words, key=lambda word: (len(word), word))
    size = max(1, _WIDEST // (1 + max(map(len, words), default=0)))
    for start in range(0, len(ordered), size):
        some = ordered[start : start + size]
        yield some[0] if len(some) == 1 else "{" + ",".join(some) + "}"


def expand(line: str) -> list[str]:
    """
    >>> expand("q/{a,b}-50%25")
    ['q/a-50%', 'q/b-50%']
    """
    parts = [part.split(",") if at % 2 else [part] for at, part in enumerate(re.split(r"\{([^{}]*)\}", line))]
    if math.prod(map(len, parts)) > MOST_NAMES:
        raise UserError(f"stands for more than {MOST_NAMES:,} cases; draft the file again")
    return [unquote("".join(words)) for words in itertools.product(*parts)]
