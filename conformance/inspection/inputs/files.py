"""The arrays in a user's files and folders. Each is read when it is needed, and never with pickle."""

import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError

import numpy as np

from qconform.base.errors import UserError
from qconform.base.names import in_order
from qconform.reference.core.arrays import Array

IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_READ = (".npy", ".npz", ".pb", *IMAGES)
#: A larger array of an archive is unpacked to a file, from which one sample at a time is read.
_LARGE = 1 << 22


@dataclass(frozen=True)
class Stored:
    """One array or image."""

    path: Path
    #: Its name in the file, if it has one.
    key: str = ""
    #: The name in an archive, or the file that it was unpacked to.
    member: str | Path = ""

    @property
    def is_image(self) -> bool:
        return self.path.suffix.lower() in IMAGES

    def load(self) -> Array:
        """A .npy file is only mapped."""
        if self.path.suffix.lower() == ".pb":
            return _protobuf(self.path)[1]
        with _reading(self.path):
            if isinstance(self.member, str) and self.member:
                with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as file:
                    return np.asarray(np.lib.format.read_array(file, allow_pickle=False))
            return np.asarray(np.lib.format.open_memmap(self.member or self.path, mode="r"))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UserError(f"{path}: {error.strerror}; check the path") from None
    except (
        *(OSError, ValueError, EOFError, OverflowError, SyntaxError, TokenError, MemoryError, RuntimeError),
        *(zipfile.BadZipFile, zlib.error),
    ):
        advice = "save plain arrays with numpy.save or numpy.savez, since qconform never unpickles"
        raise UserError(f"{path}: is not a whole .npy or .npz file of numbers; {advice}") from None


def _protobuf(path: Path) -> tuple[str, Array]:
    import onnx
    from google.protobuf.message import DecodeError

    with _reading(path):
        data = path.read_bytes()
    try:
        tensor = onnx.TensorProto.FromString(data)
        if not onnx.external_data_helper.uses_external_data(tensor):
            return tensor.name, onnx.numpy_helper.to_array(tensor)
    except (DecodeError, ValueError, TypeError, KeyError):
        pass
    raise UserError(f"{path}: is not a whole ONNX tensor; give a TensorProto with its data, or a .npy file")


def stored_in(path: Path, scratch: Path) -> list[Stored]:
    if path.suffix.lower() == ".pb":
        return [Stored(path, _protobuf(path)[0])]
    with _reading(path):
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                return [Stored(path)]
        with zipfile.ZipFile(path) as archive:
            return [
                Stored(path, item.filename.removesuffix(".npy"), _member(archive, item, scratch))
                for item in archive.infolist()
            ]


def _member(archive: zipfile.ZipFile, item: zipfile.ZipInfo, scratch: Path) -> str | Path:
    if item.file_size <= _LARGE:
        return item.filename
    with archive.open(item) as packed, tempfile.NamedTemporaryFile(dir=scratch, delete=False) as unpacked:
        shutil.copyfileobj(packed, unpacked)
    return Path(unpacked.name)


def files_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """Those that hold inputs, at any depth and with 2 before 10, and the others. ONNX's test data has outputs too."""
    files = (path for path in folder.rglob("*") if path.is_file())
    shown = [path for path in files if not any(part.startswith((".", "__")) for part in path.relative_to(folder).parts)]
    shown.sort(key=lambda path: in_order(path.as_posix()))
    taken = {path: path.suffix.lower() in _READ and not re.fullmatch(r"output_\d+\.pb", path.name) for path in shown}
    if not any(taken.values()):
        raise UserError(f"{folder}: holds no .npy, .npz or .pb file and no image; check the path")
    return [path for path in shown if taken[path]], [path for path in shown if not taken[path]]
