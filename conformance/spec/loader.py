"""Reading spec files into cases, and choosing among them."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from qconform.base.errors import UserError, unknown
from qconform.base.files import BUILT_IN, check_format, convert, read_toml
from qconform.base.names import matches
from qconform.extensions.loading import SPECS
from qconform.reference.core.compare import Tolerance
from qconform.reference.core.registry import OPS, Op
from qconform.spec.case import Case
from qconform.spec.discovery import find_specs
from qconform.spec.inputs import typed_keywords
from qconform.spec.matrix import as_letters, expand, substitute
from qconform.spec.schema import FORMAT, CaseEntry, SettingsFile, SpecFile, Table

_ID = re.compile(r"\w[\w.+ -]{0,199}(?<![. ])")


def load_file(path: Path) -> list[Case]:
    """Read one spec file. A user's cases are also tried on the reference, so that bad input stops a run early."""
    if is_built_in(path):
        return list(_shipped(path.name))
    cases = _read(path, built_in=False)
    for case in cases:
        case.prepare()
    return cases


def is_built_in(path: Path) -> bool:
    """Whether this is a built-in spec file, or an unchanged copy, as in a checkout beside an installation."""
    if not _is_copy(path, BUILT_IN / path.name):
        return False
    shipped = (file for file in (BUILT_IN / "models").glob("*.toml") if file.name.encode() in path.read_bytes())
    return all(_is_copy(path.parent / "models" / file.name, file) for file in shipped)


def _is_copy(path: Path, shipped: Path) -> bool:
    return path.is_file() and shipped.is_file() and path.read_bytes() == shipped.read_bytes()


def built_in_cases(op: str = "") -> tuple[Case, ...]:
    """Those that run by default, of one op or of all: our own, and those that extensions have added."""
    return tuple(case for case in (*_own(op), *_added(tuple(SPECS))) if op in ("", case.op.name))


def _own(word: str = "") -> tuple[Case, ...]:
    """Only the files that have this word are parsed."""
    files = (path for path in sorted(BUILT_IN.glob("*.toml")) if word.encode() in path.read_bytes())
    return tuple(case for path in files for case in _shipped(path.name))


@functools.cache
def _shipped(name: str) -> tuple[Case, ...]:
    return tuple(_read(BUILT_IN / name, built_in=True))


@functools.cache
def _added(paths: tuple[Path, ...]) -> tuple[Case, ...]:
    cases = tuple(load(paths)) if paths else ()
    require_distinct(_own() + cases if cases else ())
    return cases


def load(paths: Sequence[Path]) -> list[Case]:
    """The cases in these files and folders. With none, the built-in cases."""
    if not paths:
        return list(built_in_cases())
    files: dict[Path, Path] = {}
    for path in paths:
        found = find_specs(path) if path.is_dir() else [path]
        if not found:
            raise UserError(f"{path}: has no .toml files with a [[case]]; name a spec file or the folder that holds it")
        files.update({file.resolve(): file for file in found})
    cases = [case for file in files.values() for case in load_file(file)]
    require_distinct(cases)
    return cases


def select(cases: Sequence[Case], ops: Sequence[str], patterns: Sequence[str], full: bool = False) -> list[Case]:
    """Keep the cases of these ops whose name or id matches one of these patterns. Empty means all.

    A slow case is kept only in the full profile, or if it is named exactly.
    """
    for name in ops:
        if name not in OPS:
            raise UserError(f"--op: {unknown('op', name, OPS)}")
    for pattern in patterns:
        if not any(matches(case.name, pattern) for case in cases):
            raise UserError(f"--case: {unknown('case', pattern, (case.name for case in cases))}")
    chosen = [
        case
        for case in cases
        if (not ops or case.op.name in ops) and (not patterns or any(matches(case.name, p) for p in patterns))
        if full or not case.slow or case.name in patterns
    ]
    if not chosen:
        raise UserError("no case is left to run; see `qconform list cases` and widen --op or --case, or add --full")
    return chosen


def single_ops(cases: Sequence[Case], why: str, say: Callable[[str], None]) -> list[Case]:
    """Leave out the cases of whole models, and say so. `why` ends the sentence."""
    kept = [case for case in cases if not case.op.staged]
    if left := ", ".join(dict.fromkeys(case.op.name for case in cases if case.op.staged)):
        if not kept:
            raise UserError(f"{left}: {why}")
        say(f"Left out {left}: {why}.")
    return kept


def shard(cases: Sequence[Case], part: str | None) -> list[Case]:
    """Every N-th case from the I-th, for `I/N`."""
    if part is None:
        return list(cases)
    match = re.fullmatch(r"([1-9]\d{0,5})/([1-9]\d{0,5})", part)
    if not match or not int(match[1]) <= int(match[2]) <= len(cases):
        raise UserError(f"--shard: {part!r} is no part of {len(cases)} cases; write it like 2/4, counting from 1")
    return list(cases[int(match[1]) - 1 :: int(match[2])])


def require_distinct(cases: Sequence[Case]) -> None:
    first: dict[str, Case] = {}
    for case in cases:
        earlier = first.setdefault(case.name, case)
        if earlier is not case:
            advice = "give one another id" if earlier.path == case.path else f"rename this file or {earlier.path}"
            raise UserError(f"{case.path}: case {case.id!r}: id: {case.name} is a duplicate; {advice}")


def _read(path: Path, built_in: bool) -> list[Case]:
    document = read_toml(path)
    check_format(path, document, FORMAT)
    spec = convert(path, document, SpecFile)
    for name in spec.include:
        spec.settings = _included(path, name) | spec.settings
    if not spec.case:
        raise UserError(f"{path}: case: there are none; add a [[case]]")
    cases: list[Case] = []
    for number, table in enumerate(spec.case, 1):
        where = f"{path}: case {table.get('id', number)!r}"
        entry = convert(where, table, CaseEntry)
        entry.id = unicodedata.normalize("NFC", entry.id)  # macOS may store an accent apart from its letter
        try:
            cases.extend(_cases(path, spec, entry, built_in))
        except UserError as error:
            raise UserError(f"{where}: {error}") from None
    require_distinct(cases)
    return cases


def _included(spec: Path, name: str) -> dict[str, dict[str, Table]]:
    path = spec.parent / name.replace("\\", "/")
    if not path.is_file():
        raise UserError(f"{spec}: include: there is no file {path}; give a path relative to this spec")
    document = read_toml(path)
    check_format(path, document, FORMAT)
    return convert(path, document, SettingsFile).settings


def _cases(path: Path, spec: SpecFile, entry: CaseEntry, built_in: bool) -> Iterator[Case]:
    op = _op(entry.op or spec.op)
    tolerance = Tolerance(entry.atol, entry.rtol, entry.reason)
    if tolerance and not entry.reason.strip():
        raise UserError("reason: is missing; say why this case needs its own atol or rtol")
    declared = {name: op.signature.parameters[name] for name in op.params}
    for suffix, variables in expand(entry.matrix, spec.settings):
        if not _ID.fullmatch(as_letters(entry.id + suffix)):
            raise UserError(f"id: {entry.id + suffix!r} cannot name a folder; use letters, digits and . _ + -")
        used: set[str] = set()
        params, inputs, expect = substitute([entry.params, entry.inputs, entry.expect], variables, used)
        for name in variables.keys() - used - declared.keys():
            raise UserError(f"matrix: {unknown('param', name, declared)}")
        params |= {name: value for name, value in variables.items() if name in declared}
        check_inputs(op, inputs)
        params = typed_keywords("params", params, declared)
        slow = entry.profile == "full"
        yield Case(
            path, entry.id + suffix, op, params, inputs, expect, tolerance, entry.probe, entry.ordinary, slow, built_in
        )


def _op(name: str | None) -> Op:
    if name is None:
        raise UserError('op: is missing; add op = "..." to the case or to the top of the file')
    if name.strip().lower() not in OPS:
        raise UserError(f"op: {unknown('op', name, OPS)}")
    return OPS[name.strip().lower()]


def check_inputs(op: Op, inputs: Table) -> None:
    for name in inputs:
        if name not in op.inputs:
            raise UserError(f"inputs: {unknown('input', name, op.inputs)}")
    for name in op.inputs:
        parameter = op.signature.parameters[name]
        if name not in inputs and parameter.default is parameter.empty:
            raise UserError(f"inputs.{name}: is missing; add it")
