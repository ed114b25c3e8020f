"""Reading and writing the files that users keep."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

import msgspec

import qconform.specs
from qconform.base.errors import UserError, unknown

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

T = TypeVar("T")
MAX_NESTING = 16


def read_text(path: Path) -> str:
    """Read UTF-8, or UTF-16 with a byte-order mark, as Windows tools write it."""
    try:
        data = path.read_bytes()
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: byte {error.start} is not UTF-8; save the file as UTF-8") from None


def read_toml(path: Path) -> dict[str, Any]:
    document: dict[str, Any] | None
    try:
        document = tomllib.loads(read_text(path))
    except ValueError as error:  # beside bad syntax, an integer of thousands of digits
        raise UserError(f"{path}: not valid TOML: {error}; correct it there") from None
    except RecursionError:
        document = None
    if document is None or _is_deeper(document, MAX_NESTING):
        raise UserError(f"{path}: a value is nested more than {MAX_NESTING} deep; flatten it")
    return document


def _is_deeper(value: Any, levels: int) -> bool:
    items = value.values() if isinstance(value, dict) else value
    inner = (item for item in items if isinstance(item, dict | list))
    return levels < 0 or any(_is_deeper(item, levels - 1) for item in inner)


def read_json(path: Path, advice: str) -> Any:
    try:
        return msgspec.json.decode(read_text(path))
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{path}: not a whole JSON file ({error}); {advice}") from None


def check_format(path: Path, document: Any, newest: int) -> None:
    version = document.get("format", 0) if isinstance(document, dict) else 0
    if type(version) not in (int, float) or version not in range(1, 1000):
        raise UserError(f"{path}: format: is missing or not a version; the file needs format = {newest}")
    if version > newest:
        raise UserError(f"{path}: format: {version} is newer than this qconform reads ({newest}); upgrade qconform")


def convert(where: object, value: Any, shape: type[T]) -> T:
    """Check decoded data against a type. `where` opens the message if it does not fit."""
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        if misspelt := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
            problem = unknown("key", misspelt[1], dict.fromkeys(_field_names(shape)))
        elif missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
            problem = f"{missing[1]}: is missing; add it"
        else:
            problem = f"{problem[0].lower()}{problem[1:]}; correct the value"
        parts = [str(where), place.strip(".`"), problem]
        raise UserError(": ".join(part for part in parts if part)) from None


def _field_names(shape: Any) -> Iterator[str]:
    if isinstance(shape, type) and issubclass(shape, msgspec.Struct):
        for field in msgspec.structs.fields(shape):
            yield field.encode_name
            yield from _field_names(field.type)
    for member in get_args(shape):
        yield from _field_names(member)


def listed(value: str | list[str]) -> list[str]:
    """Where a file may give one name or a list."""
    return [value] if isinstance(value, str) else value


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"{path}: cannot make this folder: {error.strerror}; choose another") from None


def write_whole(path: Path, data: bytes | bytearray) -> None:
    """Replace a file at once, so that a failure leaves the earlier one whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    except OSError as error:
        raise UserError(f"{path}: cannot write: {error.strerror}; free some space or choose another folder") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_new(path: Path, data: bytes, advice: str = "remove it, or name another file with --out") -> None:
    """Write a file that the user may go on to edit, and so never replace another."""
    if path.exists() and (not path.is_file() or path.read_bytes() != data):
        raise UserError(f"{path}: exists already; {advice}")
    make_folder(path.parent)
    write_whole(path, data)


BUILT_IN = Path(qconform.specs.__file__).parent
