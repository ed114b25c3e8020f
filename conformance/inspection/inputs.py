"""The inputs of a model: the user's files, checked against what the model takes, or seeded random ones."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError

import numpy as np

from qconform.adapters.inspection.records import Port
from qconform.base.errors import UserError
from qconform.reference.core.arrays import Array

#: One value for each input, in the model's order.
Feeds = dict[str, Array]

_MOST_RANDOM_ELEMENTS = 1 << 28


@dataclass(frozen=True)
class Samples:
    runs: list[Feeds]
    #: Where they come from, in words.
    origin: str


def expectation(ports: Sequence[Port]) -> str:
    """What the model takes.

    >>> expectation([Port("image", "int8", ["batch", 3], scale=0.5, zero_point=-3)])
    'the model takes image: int8 [batch, 3] with scale 0.5 and zero point -3'
    """
    described = []
    for port in ports:
        shape = "of any shape" if port.shape is None else f"[{', '.join(map(str, port.shape))}]"
        grid = "" if port.scale is None else f" with scale {port.scale:.8g} and zero point {port.zero_point}"
        described.append(f"{port.name}: {port.dtype or 'a tensor'} {shape}{grid}{' (as traced)' * port.example}")
    return f"the model takes {', and '.join(described) or 'no inputs'}"


def read_samples(sources: Sequence[str], ports: Sequence[Port]) -> Samples:
    """Each source is FILE or NAME=FILE. The first array given for each input makes the first run, and so on."""
    given: dict[str, list[Array]] = {port.name: [] for port in ports}
    by_name = {port.name: port for port in ports}
    for source in sources:
        label, path = _split(source)
        arrays = _read(path)
        if label is not None and len(arrays) != 1:
            raise UserError(f"{path}: holds {len(arrays)} arrays; leave out {label}=, so that their own names count")
        for key, values in arrays.items():
            name = label if label is not None else key
            if label is None and key in ("", "arr_0") and key not in by_name and len(arrays) == 1:
                name = ports[0].name if len(ports) == 1 else path.stem
                if name not in by_name:
                    raise UserError(f"{path}: say which input this is, with --inputs NAME=FILE; {expectation(ports)}")
            if name not in by_name:
                raise UserError(f"{path}: {name!r} is not the name of an input; {expectation(ports)}")
            given[name] += _samples(path, values, by_name[name], ports)
    counts = {name: len(arrays) for name, arrays in given.items()}
    if absent := [name for name, count in counts.items() if not count]:
        raise UserError(f"--inputs: nothing is given for {', '.join(absent)}; {expectation(ports)}")
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{count} for {name}" for name, count in counts.items())
        raise UserError(f"--inputs: the numbers of samples differ ({listed}); give each input as many")
    runs = [dict(zip(given, arrays, strict=True)) for arrays in zip(*given.values(), strict=True)]
    return Samples(runs, f"{len(runs)} sample{'s' * (len(runs) > 1)} from {', '.join(sources)}")


def _split(source: str) -> tuple[str | None, Path]:
    name, mark, path = source.partition("=")
    return (name, Path(path)) if mark and not Path(source).exists() else (None, Path(source))


def _read(path: Path) -> dict[str, Array]:
    """The arrays by name. That of a .npy file has none."""
    try:
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                return {"": np.array(np.lib.format.open_memmap(path, mode="r"))}
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                return {name: np.asarray(archive[name]) for name in archive.files}
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UserError(f"{path}: {error.strerror}; check the path") from None
    except (
        *(OSError, ValueError, EOFError, OverflowError, SyntaxError, TokenError, MemoryError, RuntimeError),
        *(zipfile.BadZipFile, zlib.error),
    ):
        advice = "save plain arrays with numpy.save or numpy.savez, since qconform never unpickles"
        raise UserError(f"{path}: is not a whole .npy or .npz file of numbers; {advice}") from None


def _samples(path: Path, values: Array, port: Port, ports: Sequence[Port]) -> list[Array]:
    """An array with one more axis than the input has holds a sample for each of its rows."""
    if values.dtype.kind not in "biuf" or (port.dtype is not None and values.dtype.name != port.dtype):
        raise UserError(f"{path}: {port.name} is {values.dtype.name}, but {expectation(ports)}; convert it")
    if not values.size:
        raise UserError(f"{path}: {port.name} is empty, with shape {list(values.shape)}; {expectation(ports)}")
    values = np.asarray(values, values.dtype.newbyteorder("="), order="C")
    stacked = port.shape is not None and values.ndim == len(port.shape) + 1
    if stacked and port.shape is not None and _fits(values.shape[1:], port.shape):
        return [np.asarray(sample) for sample in values]
    if port.shape is None or port.example or _fits(values.shape, port.shape):
        return [values]
    batched = values.ndim > 0 and _fits((1, *values.shape[1:]), port.shape)
    advice = "for several samples, stack them along a new first axis" if batched else "give it that shape"
    raise UserError(f"{path}: {port.name} has shape {list(values.shape)}, but {expectation(ports)}; {advice}")


def _fits(shape: Sequence[int], wanted: Sequence[int | str]) -> bool:
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(isinstance(size, str) or size == actual for actual, size in pairs)


def random_samples(path: Path, ports: Sequence[Port], seed: int) -> Samples:
    """Standard normal floats, any 8-bit codes, and 0 or 1 for other integers, which may be indices or masks."""
    random, feeds = np.random.RandomState(seed % 2**32), {}
    for port in ports:
        shape = [1 if isinstance(size, str) else size for size in port.shape or []]
        numeric = re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)", port.dtype or "")
        if port.shape is None or not numeric or np.prod(shape, dtype=float) > _MOST_RANDOM_ELEMENTS:
            raise UserError(f"{path}: no random value can be made for {port.name}; {expectation(ports)}; add --inputs")
        dtype = np.dtype(port.dtype)
        low, high = {"int8": (-128, 127), "uint8": (0, 255)}.get(dtype.name, (0, 1))
        values = random.standard_normal(shape) if dtype.kind == "f" else random.randint(low, high + 1, shape)
        feeds[port.name] = np.asarray(values, dtype)
    free = ", and a size of 1 where one is free" * any(isinstance(s, str) for port in ports for s in port.shape or [])
    return Samples([feeds], f"random inputs (seed {seed}{free}), since no --inputs were given")
