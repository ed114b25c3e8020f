"""Test vectors: cases as folders of files, for an implementation that has no Python."""

import io
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from qconform.base.errors import UserError, unknown
from qconform.base.files import check_format, convert, make_folder, read_json, write_whole
from qconform.reference.core.compare import Tolerance
from qconform.reference.core.registry import OPS
from qconform.spec.case import Case, Prepared
from qconform.spec.inputs import typed_keywords
from qconform.spec.loader import check_inputs

FORMAT = 1
NO_MODELS = "a whole model tests a framework's workflow, which has no fixed outputs; write an adapter for it"


class CaseFile(Struct, kw_only=True):
    format: int = FORMAT
    case: str
    op: str
    params: dict[str, Any]
    probe: bool = False
    tolerance: Tolerance = Tolerance()


def export(cases: Sequence[Case], folder: Path, seed: int) -> None:
    """Write one folder a case. Nothing is overwritten, since outputs may already answer what is there."""
    homes = {case: folder / case.name.replace("/", "--") for case in cases}
    first: dict[str, Case] = {}
    for case, home in homes.items():
        if (other := first.setdefault(home.name.casefold(), case)) is not case:  # some file systems ignore case
            raise UserError(f"{case.path}: {case.name} and {other.name} would share a folder; give one another id")
        if os.path.lexists(home):
            raise UserError(f"{home}: exists already; export into a new folder, or remove this one")
    for case, home in homes.items():
        try:
            _write_case(case.prepare(seed), home)
        except BaseException:
            shutil.rmtree(home, ignore_errors=True)
            raise


def _write_case(prepared: Prepared, home: Path) -> None:
    case = prepared.case
    expected = {name: output.value for name, output in prepared.truth.items()}
    for part, arrays in (("inputs", prepared.inputs), ("expected", expected), ("outputs", {})):
        make_folder(home / part)
        for name, values in arrays.items():
            buffer = io.BytesIO()
            np.save(buffer, np.asarray(values, order="C"))
            write_whole(home / part / f"{name}.npy", buffer.getvalue())
    file = CaseFile(case=case.name, op=case.op.name, params=prepared.params, probe=case.probe, tolerance=case.tolerance)
    write_whole(home / "case.json", msgspec.json.format(msgspec.json.encode(file)) + b"\n")


def read_cases(folder: Path) -> list[Case]:
    cases = [_read_case(path) for path in sorted(folder.rglob("case.json"))]
    for home in (path.parent for path in folder.rglob("inputs") if path.with_name("expected").is_dir()):
        if not (home / "case.json").exists():
            raise UserError(f"{home}: has lost its case.json; export the case again, or remove the folder")
    if not cases:
        raise UserError(f"{folder}: has no case.json; name a folder that `qconform vectors export` wrote")
    return cases


def _read_case(path: Path) -> Case:
    document = read_json(path, "export the case again")
    check_format(path, {"format": FORMAT, **document} if isinstance(document, dict) else None, FORMAT)
    file = convert(path, document, CaseFile)
    if file.op not in OPS:
        raise UserError(f"{path}: op: {unknown('op', file.op, OPS)}")
    op = OPS[file.op]
    if op.staged:
        raise UserError(f"{path}: op: {NO_MODELS}")
    inputs = {npy.stem: {"file": f"inputs/{npy.name}"} for npy in sorted(path.parent.glob("inputs/*.npy"))}
    try:
        check_inputs(op, inputs)
        given = {name: value for name, value in file.params.items() if value is not None}
        params = typed_keywords("params", given, {name: op.signature.parameters[name] for name in op.params})
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    group, _, id = file.case.rpartition("/")
    return Case(path, id, op, params, inputs, tolerance=file.tolerance, probe=file.probe, group=group)
