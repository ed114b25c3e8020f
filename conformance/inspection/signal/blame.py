"""Ranking the layers by how much the model's output recovers when one of them is put back to float.

The float model, with the error that each layer alone adds, gives the quantized model's outputs. Leaving one error out
estimates that layer's gain, at the cost of one run. In an ONNX file, the best candidates are then really replaced.
"""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from qconform.adapters.inspection.records import MOVE, Node
from qconform.base.errors import counted, some
from qconform.inspection.inputs.samples import Samples
from qconform.inspection.runtime import RunFailed, Runtime
from qconform.inspection.signal.advice import in_float_by
from qconform.inspection.signal.sqnr import Compared, FloatModel, level, powers, real
from qconform.reference.core.arrays import Array
from qconform.results.records import LayerResult

#: Takes a share of one sample, and what is being done.
Progress = Callable[[float, str], None]
GAIN = "gain"

_SAMPLES = 8
_CANDIDATES = 10
#: With more layers, neighbours are first left out together, and then singly those of the best groups.
_GROUPS, _SINGLY = 64, 40
#: The elements of all outputs that one request may bring back.
_BATCH = 1 << 24
#: Relative noise below this is float32's own.
_FLOAT_NOISE = 1e-12
#: In place of a layer's name: the model as it is.
_UNCHANGED = ""


class Blame:
    def __init__(self, runtime: Runtime, float_model: FloatModel, progress: Progress) -> None:
        self._runtime, self._float, self._progress = runtime, float_model.runtime, progress
        self._candidates: list[str] = []
        #: The first samples, without their tensors.
        self._kept: list[Compared] = []
        #: By layer, the powers of each output with that layer in float.
        self._powers: dict[str, Array] = {}
        self._runs, self._seconds, self._layers = 0, 0.0, 0
        self._readers: dict[str, list[str]] = {}
        #: The likely layers that could not be put back to float, each with the reason.
        self._failed: list[str] = []
        self._cost = ""

    @property
    def cost(self) -> str:
        """What was tried, and what could not be."""
        failed = [f"could not be tried: {some(self._failed, 3)}"] if self._failed else []
        return "; ".join(filter(None, [self._cost, *failed]))

    def add(self, sample: Compared) -> None:
        if len(self._kept) == _SAMPLES or not (sample.outputs and sample.errors) or self._cost:
            return
        started = time.monotonic()
        try:
            if not self._kept:
                self._choose(sample)
            if not self._runtime.can_restore:
                names = [_UNCHANGED, *self._candidates]
                self._count(zip(names, self._without(sample, [[name] for name in names]), strict=True))
        except RunFailed as error:
            self._candidates, self._cost = [], f"no experiment could run: {error}"
        self._seconds += time.monotonic() - started
        originals = {name: (_bare(ends[0]), _bare(ends[1])) for name, ends in sample.originals.items()}
        nodes = {name: _bare(node) for name, node in sample.nodes.items()}
        self._kept.append(Compared(nodes, {}, sample.outputs, sample.grids, originals))

    def _count(self, found: Iterable[tuple[str, Array]]) -> None:
        for name, sums in found:
            self._powers[name] = self._powers.get(name, 0) + sums

    def _without(self, sample: Compared, groups: Sequence[Sequence[str]]) -> list[Array]:
        """The powers of the outputs, with the errors of each group of layers left out in turn."""
        errors, found = dict(sample.errors.values()), []
        size = min(32, max(1, _BATCH // sum(exact.size for _, _, exact in sample.outputs)))
        for start in range(0, len(groups), size):
            self._progress(0, f"leaving out each layer's error: {start} of {len(groups)}")
            batch = [
                [sample.errors[n][0] for n in group if n in sample.errors] for group in groups[start : start + size]
            ]
            for outputs in self._float.perturb(sample.feeds, errors, batch):
                found.append(np.array([powers(exact, outputs[at]) for _, at, exact in sample.outputs]))
        self._runs += len(groups)
        return found

    def _choose(self, sample: Compared) -> None:
        def ranked(names: Sequence[str], size: int) -> list[str]:
            groups = [names[start : start + size] for start in range(0, len(names), size)]
            noises = list(map(_noise, self._without(sample, groups)))
            return [name for at in np.argsort(noises, kind="stable") for name in groups[at]]

        names = [name for name in sample.nodes if name in sample.errors and sample.errors[name][1].any()]
        self._layers = len(names)
        if len(names) > _GROUPS + _SINGLY:
            names = ranked(names, -(-len(names) // _GROUPS))[:_SINGLY]
        self._candidates = names if len(names) <= _CANDIDATES else ranked(names, 1)[:_CANDIDATES]
        for name, node in sample.nodes.items():
            if node.role == "quantize" and node.writes:
                self._readers[name] = _fed_by(node, sample.nodes)
                is_counted_later = name not in sample.errors and set(self._readers[name]) & set(self._candidates)
                self._candidates += [name] if is_counted_later and self._runtime.can_restore else []

    def _restore(self, samples: Samples) -> None:
        first = self._kept[0]
        for at, name in enumerate([_UNCHANGED, *self._candidates]):
            self._progress(0, f"putting layers back to float: {at} of {len(self._candidates)}")
            try:
                run = self._runtime.restored(first.nodes.get(name), first.originals.get(name), self._float)
                found = [_powers_of(run(samples[index]), sample) for index, sample in enumerate(self._kept)]
            except RunFailed as error:
                self._failed.append(f"{name.partition('/')[2] or 'the model as it is'} ({error.reason})")
                continue
            self._count((name, sums) for sums in found)

    def concluded(self, layers: Mapping[str, LayerResult], samples: Samples) -> dict[str, LayerResult]:
        """With the gain of each layer that was tried, and for the best how to leave it in float."""
        started, found = time.monotonic(), dict(layers)
        if self._candidates and self._runtime.can_restore:
            self._restore(samples)
        noises = {name: _noise(sums) for name, sums in self._powers.items() if name in layers}
        if not noises or _UNCHANGED not in self._powers:
            return found
        before = _noise(self._powers[_UNCHANGED])
        if min(noises.values()) >= before:
            self._cost = f"none of {counted(len(noises), 'likely layer')} in float makes the output any better"
            return found
        for name, noise in noises.items():
            found[name] = replace(
                found[name], metrics=found[name].metrics | {GAIN: 0.0 if before == noise else level(before, noise)}
            )
        best, first = min(noises, key=noises.__getitem__), self._kept[0]
        originals = [first.originals[name][0] for name in self._readers.get(best, [best]) if name in first.originals]
        found[best] = replace(found[best], in_float_by=in_float_by(self._runtime.kind, originals))
        tried, seconds = counted(len(noises), "likely layer"), self._seconds + time.monotonic() - started
        how = "put back to float in the model" if self._runtime.can_restore else "left exact in a simulation"
        self._cost = (
            f"{tried} of {max(self._layers, len(noises))} {how}, one at a time, on {counted(len(self._kept), 'sample')}"
            + f", after {counted(self._runs, 'run')} of the float model" * bool(self._runs)
            + f"; that took {seconds:.1f} s"
        )
        return found


def _powers_of(outputs: Sequence[Array], sample: Compared) -> Array:
    """An output that is no longer rounded has no grid."""
    values = [
        y if y.dtype.kind == "f" else real(grid.holding(y)) for y, grid in zip(outputs, sample.grids, strict=True)
    ]
    return np.array([powers(exact, values[at]) for at, _, exact in sample.outputs])


def _noise(sums: Array) -> float:
    """Each output counts alike, whatever its size."""
    with np.errstate(all="ignore"):
        shares = np.nan_to_num(sums[:, 1] / sums[:, 0], nan=math.inf, posinf=math.inf)[sums[:, 0] > 0]
    return 0.0 if not shares.size or shares.mean() < _FLOAT_NOISE else float(shares.mean())


def _bare(node: Node) -> Node:
    return Node(node.name, node.kernel, node.role, node.reads, node.writes, note=node.note)


def _fed_by(quantizer: Node, nodes: Mapping[str, Node]) -> list[str]:
    tensors, found = set(quantizer.writes), []
    for name, node in nodes.items():
        if not tensors.isdisjoint(node.reads):
            if node.role in (MOVE, "dequantize"):
                tensors.update(node.writes)
            else:
                found.append(name)
    return found
