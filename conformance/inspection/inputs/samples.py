"""The samples that a model is run on. Each is made when it is needed, so that many take no more memory than one."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from qconform.adapters.inspection.records import Port
from qconform.base.errors import UserError, counted
from qconform.inspection.inputs.files import Stored, files_in, stored_in
from qconform.inspection.inputs.images import Pixels, read_image
from qconform.inspection.inputs.ports import Cut, Misfit, converted, cuts, expectation
from qconform.inspection.runtime import Feeds
from qconform.reference.core.arrays import Array

_MOST_RANDOM_ELEMENTS = 1 << 28


@dataclass
class Samples:
    #: For each input, in the model's order, what makes its value in each sample.
    makers: dict[str, list[Callable[[], Array]]]
    #: Where they come from, in words.
    origin: str
    #: What was done to them, in words.
    conversions: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return max(map(len, self.makers.values()), default=1)

    def __getitem__(self, index: int) -> Feeds:
        return {name: makers[index]() for name, makers in self.makers.items()}

    def __iter__(self) -> Iterator[Feeds]:
        return map(self.__getitem__, range(len(self)))


class _Reader:
    def __init__(self, ports: Sequence[Port], pixels: Pixels, scratch: Path) -> None:
        self._ports, self._pixels, self._scratch = ports, pixels, scratch
        self.makers: dict[str, list[Callable[[], Array]]] = defaultdict(list)
        self.conversions: list[str] = []

    def add(self, source: str) -> None:
        label, mark, rest = source.partition("=")
        label, path = (label, Path(rest)) if mark and not Path(source).exists() else ("", Path(source))
        files, others = files_in(path) if path.is_dir() else ([path], [])
        if others:
            self._say(str(path), f"left out {counted(len(others), 'other file')}, such as {others[0].name}")
        for file in files:
            arrays = stored_in(file, self._scratch)
            if label and len(arrays) != 1:
                raise UserError(f"{file}: holds {len(arrays)} arrays; leave out {label}=, so that their names count")
            for stored in arrays:
                self._add(stored, self._port(label, stored, len(arrays)))

    def _port(self, label: str, stored: Stored, count: int) -> Port:
        """By the user's word, the array's name, the file's name, its folder's name, or for want of another."""
        path, ports = stored.path, self._ports
        own = [port for port in ports if port.signature == ports[0].signature]
        by_name = {port.name.removeprefix(f"{port.signature}/"): port for port in reversed(ports)}
        by_name |= {port.name: port for port in ports}
        name = label or stored.key
        if name in by_name:
            return by_name[name]
        if label or (path.suffix != ".pb" and (count > 1 or name not in ("", "arr_0"))):
            raise UserError(f"{path}: {name!r} is not the name of an input; {expectation(ports)}")
        numbered = re.fullmatch(r"input_(\d+)\.pb", path.name)
        if numbered and int(numbered[1]) < len(own):
            return own[int(numbered[1])]
        for name in (path.stem, re.sub(r"[-_.]\d+$|^\d+[-_.]", "", path.stem), path.parent.name):
            if name in by_name:
                return by_name[name]
        if len(own) != 1:
            raise UserError(f"{path}: say which input this is, with --inputs NAME=FILE; {expectation(ports)}")
        return own[0]

    @contextmanager
    def _fitting(self, stored: Stored, port: Port) -> Iterator[None]:
        try:
            yield
        except Misfit as misfit:
            problem, advice = misfit.args
            raise UserError(f"{stored.path}: {port.name} {problem}; {expectation(self._ports)}; {advice}") from None

    def _add(self, stored: Stored, port: Port) -> None:
        """Each sample is made once here, so that bad input is refused before the model runs."""
        with self._fitting(stored, port):
            pieces, words = ([()], "") if stored.is_image else cuts(stored.load().shape, port)
        self._say(port.name, words)
        for cut in pieces:
            self.makers[port.name].append(partial(self._sample, stored, port, cut))
            self.makers[port.name][-1]()

    def _sample(self, stored: Stored, port: Port, cut: Cut) -> Array:
        with self._fitting(stored, port):
            if stored.is_image:
                values, words = read_image(stored.path, port, self._pixels)
                self._say(port.name, words)
            else:
                values = np.array(stored.load()[cut])
            takes_reals = (port.dtype or "float").startswith("float") or (self._pixels.normalize and port.scale)
            if stored.is_image or (
                values.dtype == np.uint8 and values.ndim > 2 and values.max(initial=0) > 1 and takes_reals
            ):
                values, words = self._pixels.normalized(values, port)
                self._say(port.name, words)
            values, words = converted(values, port)
        self._say(port.name, words)
        return values

    def _say(self, subject: str, words: str) -> None:
        if words and f"{subject}: {words}" not in self.conversions:
            self.conversions.append(f"{subject}: {words}")


def read_samples(
    sources: Sequence[str], ports: Sequence[Port], scratch: Path, pixels: Pixels, seed: int = 0
) -> Samples:
    """Each source is PATH or NAME=PATH. The first array given for each input makes the first sample, and so on.

    A signature for which nothing is given gets random inputs.
    """
    reader = _Reader(ports, pixels, scratch)
    for source in sources:
        reader.add(source)
    used = {port.signature for port in ports if reader.makers[port.name]}
    counts = {port.name: len(reader.makers[port.name]) for port in ports if port.signature in used or not used}
    if absent := [name for name, count in counts.items() if not count]:
        raise UserError(f"--inputs: nothing is given for {', '.join(absent)}; {expectation(ports)}")
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{count} for {name}" for name, count in counts.items())
        raise UserError(f"--inputs: the numbers of samples differ ({listed}); give each input as many")
    count, rest = max(counts.values(), default=1), [port for port in ports if port.name not in counts]
    made_up = {name: makers * count for name, makers in random_samples(Path(sources[0]), rest, seed).makers.items()}
    makers = {port.name: made_up.get(port.name) or reader.makers[port.name] for port in ports}
    samples = Samples(makers, f"{counted(count, 'sample')} from {', '.join(sources)}", reader.conversions)
    for signature in dict.fromkeys(port.signature for port in rest):
        samples.conversions.append(f"{signature}: nothing is given for this signature, so its inputs are random")
    if makers and not any(values.size for values in samples[0].values()):
        raise UserError(f"{sources[0]}: is empty, so nothing would be checked; {expectation(ports)}")
    return samples


def random_samples(path: Path, ports: Sequence[Port], seed: int) -> Samples:
    """Standard normal floats, any codes, and 0 or 1 for other integers, which may be indices or masks."""
    random, feeds = np.random.RandomState(seed % 2**32), {}
    for port in ports:
        shape = [1 if isinstance(size, str) else size for size in port.shape or []]
        numeric = re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)", port.dtype or "")
        if port.shape is None or not numeric or np.prod(shape, dtype=float) > _MOST_RANDOM_ELEMENTS:
            raise UserError(f"{path}: no random value can be made for {port.name}; {expectation(ports)}; add --inputs")
        dtype = np.dtype(port.dtype)
        holds_codes = dtype.kind in "iu" and (dtype.itemsize == 1 or (dtype.itemsize == 2 and port.scale))
        low, high = (np.iinfo(dtype.name).min, np.iinfo(dtype.name).max) if holds_codes else (0, 1)
        values = random.standard_normal(shape) if dtype.kind == "f" else random.randint(low, high + 1, shape)
        feeds[port.name] = np.asarray(values, dtype)
    free = ", and a size of 1 where one is free" * any(isinstance(s, str) for port in ports for s in port.shape or [])
    return given_samples([feeds], f"random inputs (seed {seed}{free}), since no --inputs were given")


def given_samples(runs: Sequence[Feeds], origin: str) -> Samples:
    return Samples({name: [feeds[name].copy for feeds in runs] for name in runs[0]}, origin)
