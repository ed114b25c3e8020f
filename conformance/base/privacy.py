"""Results get attached to public bug reports, so no secret and no absolute path of the user's may be in them.

Secrets and a terminal's control codes are taken out as soon as text arrives from another process. Paths are of use on
the user's own screen, so they are shortened only in what is written to a file.
"""

import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

HIDDEN = "***"

_ESCAPES = re.compile(r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]")
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

_SECRET_NAME = r"token|secret|passw|passphrase|credential|cookie|api_?key|(?<![a-z])(?:key|pass|pat|auth|dsn)(?![a-z])"
_SHORTEST_SECRET = 6
#: Whatever its variable is called, a long word of letters and digits is more likely a key than anything else.
_LIKE_A_KEY = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-][\w+/=.-]{19,}")
_URL = r"\b[a-z][a-z0-9+]{1,15}://"
_SECRET_FORMS = (
    re.compile(rf"({_URL})[^\s/]+(?=@)"),
    re.compile(r"([?&][\w.-]{1,40}=)[^\s&'\"`)]+"),
    re.compile(r"(\b(?:Bearer|Authorization: *\w+) +)[\w+/=.~-]{8,}"),
    re.compile(r"(\b[A-Z_]{0,40}(?:TOKEN|SECRET|PASSWORD|_KEY)[A-Z_]{0,40}['\"]?(?:=|: ) ?['\"]?)[^\s'\",]+"),
    re.compile(
        r"(\b)(?:gh[pousr]_|github_pat_|glpat-|hf_|pypi-|xox[abp]-|AKIA)(?=[\w-]*[A-Z0-9])[A-Za-z0-9][\w-]{15,}"
    ),
)

_ROOT = r"(?:/|[A-Za-z]:[\\/])"
#: In a traceback a path may have spaces. Elsewhere it ends at the first.
_PATH = re.compile(
    rf"(?<=File \"){_ROOT}[^\"\n]+|(?:(?<![\w.~/\\…)\]>])(?<!:(?=//))|(?<=file://)){_ROOT}[^\s/'\"`()<>,;:][^\s'\"`()<>,;:]*"
)
_SYSTEM = ("bin", "dev", "etc", "lib", "lib64", "proc", "sbin", "sys", "usr")


def printable(text: str) -> str:
    r"""Without what a terminal would obey rather than show.

    >>> printable("\x1b[31mred\x1b]0;title\x07\r\n")
    'red\n'
    """
    return _CONTROLS.sub("", _ESCAPES.sub("", text))


def is_secret_name(name: str) -> bool:
    return bool(re.search(_SECRET_NAME, name, re.IGNORECASE))


@functools.lru_cache(maxsize=1)
def _longest_first(environment: tuple[tuple[str, str], ...]) -> list[str]:
    return sorted({text for text in _secrets(environment) if len(text) >= _SHORTEST_SECRET}, key=len, reverse=True)


def _secrets(environment: Iterable[tuple[str, str]]) -> Iterator[str]:
    for name, value in environment:
        if is_secret_name(name) or _LIKE_A_KEY.fullmatch(value):
            yield from (value, repr(value)[1:-1], *value.splitlines())
        for password, path in re.findall(rf"{_URL}(?:[^\s/:]*:([^\s/]+)@)?[^\s/]+/(\S*)", f"{value}/"):
            yield from (password, *filter(_LIKE_A_KEY.fullmatch, path.split("/")))


def without_secrets(text: str) -> str:
    """Printable text, without the secrets of this environment or what has the form of one.

    >>> without_secrets("GET https://ada:s3cr3t@example.org/simple?sig=abc failed")
    'GET https://***@example.org/simple?sig=*** failed'
    """
    if not text:
        return text
    text = printable(text)
    for secret in _longest_first(tuple(os.environ.items())):
        text = text.replace(secret, HIDDEN)
    for form in _SECRET_FORMS:
        text = form.sub(rf"\g<1>{HIDDEN}", text)
    return text


def without_url_paths(text: str) -> str:
    """A private package index may have its token anywhere after the host."""
    return re.sub(r"(https?://[^\s/]+/)[^\s`'\")]+", r"\g<1>…", without_secrets(text))


def public_path(path: str) -> str:
    """The same file from here or from `~`, so that a command still runs. Failing that, the end of its path."""
    whole, here, home = Path(path), Path.cwd(), Path.home()
    if not whole.is_absolute() or "".join(whole.parts[1:2]) in _SYSTEM:
        return path
    near = [folder for folder in (here, *here.parents) if len(folder.parts) > 2 or folder == here != here.parent]
    shared = next((folder for folder in near if whole.is_relative_to(folder)), None)
    if whole.is_relative_to(home) and home != home.parent and not (shared == here and here.is_relative_to(home)):
        return str("~" / whole.relative_to(home))
    if shared:
        return os.path.relpath(whole, here)
    installed = [index for index, part in enumerate(whole.parts) if part.endswith("-packages")]
    return str(Path("…", *whole.parts[installed[-1] if installed else -1 :]))


def public_text(text: str) -> str:
    """With each path made public. A name such as ONNX's `/encoder/MatMul` is no path on this machine, and stays."""
    if "/" not in text and "\\" not in text:
        return text

    def shortened(found: re.Match[str]) -> str:
        return public_path(found[0]) if os.path.isdir(Path(*Path(found[0]).parts[:2])) else found[0]  # noqa: PTH112

    for folder in (str(Path.cwd()), str(Path.home()), sys.prefix):  # these may have spaces
        if " " in folder:
            text = text.replace(folder, public_path(folder))
    return _PATH.sub(shortened, text)
