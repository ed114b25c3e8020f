"""Each layer's output, and the model's, against the float model's.

Accumulated, the float model runs on its own. Alone, each float layer gets the quantized model's inputs, dequantized,
so that only what this layer adds is left.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from qconform.adapters.inspection.records import MOVE, Node, Port, Tensor, Trace
from qconform.base.decibels import decibels
from qconform.base.errors import UserError
from qconform.inspection.inputs.ports import expectation
from qconform.inspection.replay import HeldNode
from qconform.inspection.runtime import Feeds, Runtime
from qconform.inspection.signal.originals import find_originals
from qconform.judge.verdict import number
from qconform.reference.core.arrays import Array, f32, f64
from qconform.results.records import Inspection, Number

ACCUMULATED, ALONE = "sqnr_accumulated", "sqnr_alone"


def real(tensor: Tensor) -> Array:
    if tensor.values.dtype.kind == "f" and np.all(tensor.scale == 1):
        return f32(tensor.values)
    return f32((f32(tensor.values) - f32(tensor.zero_point)) * f32(tensor.scale))


def powers(signal: Array, quantized: Array) -> Array:
    """Of the signal and of the noise. Where the float model has no finite value, there is neither."""
    with np.errstate(all="ignore"):
        exact = f64(signal).ravel()
        noise = exact - quantized.ravel()
        if not (finite := np.isfinite(exact)).all():
            exact, noise = exact[finite], noise[finite]
        return np.array([exact @ exact, noise @ noise])


def level(signal: float, noise: float) -> Number:
    """In dB, as a result holds it."""
    return number(round(decibels(signal, noise), 2))


def _fitted(values: Array, like: Array) -> Array | None:
    """`values` in the other's shape, if the two differ only in axes of size 1 or in how rows are grouped."""
    alike = np.squeeze(values).shape == np.squeeze(like).shape or values.shape[-1:] == like.shape[-1:]
    return values.reshape(like.shape) if alike and values.size == like.size else None


@dataclass
class Compared:
    """One sample, as the experiments need it."""

    nodes: dict[str, Node]
    #: The float model's inputs.
    feeds: Feeds
    #: For each output that both models have: its place in the quantized model, that in the float one, and its values.
    outputs: list[tuple[int, int, Array]]
    #: The quantized model's outputs, for their grids.
    grids: list[Tensor]
    #: By layer, the first and the last node of its original.
    originals: dict[str, tuple[Node, Node]] = field(default_factory=dict)
    #: By layer, the float model's tensor, and what the layer alone adds to it.
    errors: dict[str, tuple[str, Array]] = field(default_factory=dict)


class FloatModel:
    """Sums the power of each layer's signal and noise over the samples."""

    def __init__(self, runtime: Runtime, ports: Sequence[Port]) -> None:
        """`ports` are those of the quantized model."""
        outline = runtime.read()
        if outline.quantized:
            raise UserError(f"--float: {runtime.path} is quantized itself; give the model before quantization")
        self.runtime, self._ports = runtime, ports
        self._powers: dict[str, dict[str, Array]] = defaultdict(lambda: defaultdict(lambda: np.zeros(2)))
        self._outputs: dict[str, Array] = defaultdict(lambda: np.zeros(2))
        self._classes = np.zeros(2, int)
        if len(outline.inputs) != len(ports):
            raise UserError(
                f"--float: {runtime.path} has other inputs than the quantized model: {expectation(outline.inputs)}"
            )
        ours, theirs = [port.name for port in ports], [port.name for port in outline.inputs]
        #: Its inputs by the quantized model's names. They pair by name if all do, and otherwise in order.
        self._own_names = dict(zip(theirs if set(theirs) == set(ours) else ours, outline.inputs, strict=True))

    def compare(self, feeds: Feeds, trace: Trace, names: Sequence[str]) -> Compared:
        """`names` has a key for each of the trace's nodes."""
        given = {
            port.name: real(Tensor(x, port.scale, port.zero_point)) if port.scale else x
            for port, x in zip(self._ports, feeds.values(), strict=True)
        }
        fed = self._fed(given)
        free = self.runtime.trace_float(fed, {})
        nodes = dict(zip(names, trace.nodes, strict=True))
        compared = Compared(nodes, fed, list(self._paired(trace, free)), list(trace.outputs.values()))
        #: By layer, its original's last node and its own output.
        outputs: dict[str, tuple[int, Array]] = {}
        for index, (first, last) in find_originals(trace.nodes, free.nodes).items():
            ours = trace.nodes[index].output
            fitted = _fitted(real(ours), _values(free.nodes[last])) if ours and np.size(ours.scale) == 1 else None
            if fitted is not None:
                outputs[names[index]] = last, fitted
                compared.originals[names[index]] = free.nodes[first], free.nodes[last]
        rounded, behind = self._quantizers(compared, trace, given, free, outputs)
        handed_on = {free.nodes[at].writes[0]: y for at, y in (outputs | behind).values()}
        forced = self.runtime.trace_float(self._fed(rounded), handed_on)
        same_path = [node.kernel for node in forced.nodes] == [node.kernel for node in free.nodes]
        for name, (original, y) in outputs.items():
            ends = _kept_range(free.nodes, original)
            for metric, run in ((ACCUMULATED, free), (ALONE, forced))[: 1 + same_path]:
                self._powers[name][metric] += powers(_values(run.nodes[original]).clip(*ends), y.clip(*ends))
        for name, (original, y) in (outputs | behind).items() if same_path else ():
            if not nodes[name].in_float:
                compared.errors[name] = free.nodes[original].writes[0], _error(y, _values(forced.nodes[original]))
        return compared

    def _quantizers(
        self, compared: Compared, trace: Trace, given: Feeds, free: Trace, outputs: dict[str, tuple[int, Array]]
    ) -> tuple[Feeds, dict[str, tuple[int, Array]]]:
        """The inputs as their quantizers round them, and the same for the outputs of float layers."""
        sources, rounded, behind = dict(zip(trace.inputs, given, strict=True)), dict(given), {}
        tensors = dict(zip(self._own_names, free.inputs, strict=True))
        writers = {node.writes[0]: name for name, node in compared.nodes.items() if name in outputs and node.in_float}
        readers = Counter(tensor for node in trace.nodes for tensor in node.reads)
        for name, node in compared.nodes.items():
            if node.role == MOVE and node.reads and node.reads[0] in sources:
                sources |= dict.fromkeys(node.writes, sources[node.reads[0]])
            if not (pair := _quantizer(node)):
                continue
            self._powers[name][ALONE] += powers(*pair)
            if source := sources.get(node.reads[0]):
                self._powers[name][ACCUMULATED] += powers(*pair)
                if np.array_equal(pair[0], given[source]) and rounded[source] is given[source]:
                    rounded[source], compared.errors[name] = pair[1], (tensors[source], _error(pair[1], pair[0]))
            elif node.reads[0] in writers and readers[node.reads[0]] == 1:
                original, before = outputs[writers[node.reads[0]]]
                behind[name] = original, pair[1].reshape(before.shape)
        return rounded, behind

    def _paired(self, trace: Trace, free: Trace) -> Iterator[tuple[int, int, Array]]:
        """By name where both models have the same names, and otherwise in order."""
        theirs = list(free.outputs)
        order = trace.outputs if set(trace.outputs) == set(theirs) else theirs
        is_first = True
        for at, ((name, ours), other) in enumerate(zip(trace.outputs.items(), order, strict=False)):
            exact = free.outputs[other].values
            if exact.dtype.kind == "f" and exact.size == ours.values.size > 0 and np.size(ours.scale) == 1:
                y = real(ours).reshape(exact.shape)
                self._outputs[name] += powers(exact, y)
                if is_first and exact.ndim in (2, 4) and max(exact.shape[1:]) == exact[0].size > 1:
                    tops = [values.reshape(len(exact), -1).argmax(1) for values in (exact, y)]
                    self._classes += np.count_nonzero(tops[0] == tops[1]), len(exact)
                is_first = False
                yield at, theirs.index(other), exact

    def _fed(self, values: Feeds) -> Feeds:
        pairs = ((port, values[name]) for name, port in self._own_names.items())
        return {port.name: x.astype(port.dtype or x.dtype, copy=False) for port, x in pairs}

    def metrics(self, name: str) -> dict[str, Number]:
        """In dB. Without noise it is infinite."""
        return {key: level(*sums) for key, sums in sorted(self._powers[name].items())}

    def described(self, inspection: Inspection) -> Inspection:
        return replace(
            inspection,
            float_model=str(self.runtime.path),
            output_sqnr={name: level(*sums) for name, sums in self._outputs.items()},
            top_class=self._classes.tolist() if self._classes[1] else [],
        )


def _error(quantized: Array, exact: Array) -> Array:
    with np.errstate(all="ignore"):
        return f32(np.nan_to_num(f32(quantized) - f32(exact), posinf=0, neginf=0))


def _quantizer(node: Node) -> tuple[Array, Array] | None:
    """The real values before and behind it."""
    if node.role != "quantize" or not node.output or np.size(node.output.scale) > 1 or not node.reads:
        return None
    x = node.real_input if isinstance(node, HeldNode) else node.checks[0].arguments["x"] if node.checks else None
    return None if x is None else (x, real(node.output))


def _kept_range(nodes: Sequence[Node], index: int) -> tuple[float, float]:
    """What a clamp behind a layer cuts off anyway is no loss, and quantizers leave it out of the layer's range."""
    readers = [node for node in nodes if nodes[index].writes[0] in node.reads]
    if len(readers) != 1 or readers[0].role != "clamp" or not readers[0].output or not _values(readers[0]).size:
        return -math.inf, math.inf
    before, after = _values(nodes[index]), _values(readers[0])
    low, high = float(after.min()), float(after.max())
    return low if low > before.min() else -math.inf, high if high < before.max() else math.inf


def _values(node: Node) -> Array:
    assert node.output is not None
    return node.output.values
