"""Telling what a model file is, and which targets can run it."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from qconform.base.errors import UserError
from qconform.targets.manifest import Target, frameworks, select_targets

#: A kind of model file, as manifests name it: one of these, or a suffix that an adapter declares.
Format = str
ONNX, TFLITE, TORCHSCRIPT, PT2 = "ONNX", "TFLite", "TorchScript", "PT2"
#: A copy with more outputs must fit a flatbuffer's 2^31 bytes.
_LARGEST_TFLITE = 2**31 - 2**24
_SUFFIXES = {".onnx": ONNX, ".tflite": TFLITE, ".pt2": PT2}


def format_of(path: Path) -> Format:
    """Go by the first bytes. ONNX has no mark of its own, but its files start with field 1, the IR version."""
    try:
        with path.open("rb") as file:
            head = file.read(8)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; check the path") from None
    if any(path.suffix.lower() in each.manifest.inspects for each in frameworks().values()):
        return path.suffix.lower()
    if head[4:] == b"TFL3":
        if path.stat().st_size > _LARGEST_TFLITE:
            problem = "is a TFLite file of over 2 GB, which keeps its weights outside the flatbuffer"
            raise UserError(f"{path}: {problem}; qconform cannot expose its tensors, so convert a part of the model")
        return TFLITE
    if head.startswith(b"PK\3\4"):
        return _format_of_archive(path)
    if head.startswith(b"\x08"):
        return ONNX
    if head.startswith(b"\x80"):
        raise UserError(f"{path}: is a pickle, which qconform never opens; save the model with torch.jit.save")
    if expected := _SUFFIXES.get(path.suffix.lower()):
        raise damaged(path, expected, "it starts like none" if head else "it is empty")
    raise UserError(f"{path}: is not an ONNX, TFLite, TorchScript or .pt2 file; export the model as one of those")


def _format_of_archive(path: Path) -> Format:
    try:
        with zipfile.ZipFile(path) as archive:
            marks = {name.rpartition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise damaged(path, _SUFFIXES.get(path.suffix.lower(), TORCHSCRIPT), str(error)) from None
    return PT2 if marks & {"archive_format", "serialized_exported_program.json"} else TORCHSCRIPT


def suffix_of(kind: Format) -> str:
    return next((suffix for suffix, own in _SUFFIXES.items() if own == kind), ".pt" if kind == TORCHSCRIPT else kind)


def damaged(path: Path, kind: Format, detail: str) -> UserError:
    return UserError(f"{path}: cannot be read as a whole {kind} model ({detail}); copy or export it again")


def targets_for(path: Path, kind: Format, names: Sequence[str]) -> list[Target]:
    """The named targets that load this format; with no names, the runtime as it comes."""
    able = [Target(each, name).name for each in frameworks().values() for name in each.manifest.inspects.get(kind, [])]
    chosen: dict[Target, None] = {}
    for name in names or able[:1]:
        matches = [target for target in select_targets([name]) if target.name in able]
        if not matches:
            raise UserError(f"--target: {name} cannot run {path}, which is {kind}; choose from {', '.join(able)}")
        chosen |= dict.fromkeys(matches)
    return list(chosen)
