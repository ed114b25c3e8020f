"""Where quantization loses the signal: each layer's output against the float model's.

Accumulated, the float model runs on its own. Alone, each float layer gets the quantized model's inputs, dequantized,
so that only what this layer adds is left.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from qconform.adapters.inspection.records import MOVE, Node, Port, Tensor, Trace
from qconform.base.errors import UserError
from qconform.inspection.inputs import Feeds, expectation
from qconform.inspection.runtime import Runtime
from qconform.inspection.twins import find_twins
from qconform.reference.core.arrays import Array, f32, f64
from qconform.results.records import Number

ACCUMULATED, ALONE = "sqnr_accumulated", "sqnr_alone"


def _real(tensor: Tensor) -> Array:
    return f32((f32(tensor.values) - f32(tensor.zero_point)) * f32(tensor.scale))


def _fitted(values: Array, like: Array) -> Array | None:
    """`values` in the other's shape, if the two differ only in axes of size 1 or in how rows are grouped."""
    alike = np.squeeze(values).shape == np.squeeze(like).shape or values.shape[-1:] == like.shape[-1:]
    return values.reshape(like.shape) if alike and values.size == like.size else None


class FloatModel:
    """Sums the power of each layer's signal and noise over the samples."""

    def __init__(self, runtime: Runtime, ports: Sequence[Port]) -> None:
        """`ports` are those of the quantized model."""
        outline = runtime.read()
        if outline.quantized:
            raise UserError(f"--float: {runtime.path} is quantized itself; give the model before quantization")
        self._runtime, self._ports, self._own_ports = runtime, ports, outline.inputs
        self._powers: dict[str, dict[str, Array]] = defaultdict(lambda: defaultdict(lambda: np.zeros(2)))
        if len(self._own_ports) != len(ports):
            raise UserError(
                f"--float: {runtime.path} has other inputs than the quantized model: {expectation(self._own_ports)}"
            )

    def compare(self, feeds: Feeds, trace: Trace, names: Sequence[str]) -> None:
        """`names` has a key for each of the trace's nodes."""
        real = {
            port.name: _real(Tensor(x, port.scale, port.zero_point)) if port.scale else x
            for port, x in zip(self._ports, feeds.values(), strict=True)
        }
        free = self._runtime.trace_float(self._fed(real), {})
        sources = dict(zip(trace.inputs, real, strict=True))
        rounded = dict(real)
        for name, node in zip(names, trace.nodes, strict=True):
            if node.role == MOVE and node.reads and node.reads[0] in sources:
                sources |= dict.fromkeys(node.writes, sources[node.reads[0]])
            elif node.role == "quantize" and node.checks and node.output and np.size(node.output.scale) == 1:
                x, y = node.checks[0].arguments["x"], _real(node.output.holding(node.checks[0].outputs["y"]))
                self._add(name, ALONE, x, y)
                if source := sources.get(node.reads[0]):
                    self._add(name, ACCUMULATED, x, y)
                    rounded[source] = y if np.array_equal(x, real[source]) else rounded[source]

        outputs = {}
        for index, twin in find_twins(trace.nodes, free.nodes).items():
            ours = trace.nodes[index].output
            fitted = _fitted(_real(ours), _values(free.nodes[twin])) if ours and np.size(ours.scale) == 1 else None
            if fitted is not None:
                outputs[names[index]] = twin, fitted
        forced = self._runtime.trace_float(
            self._fed(rounded), {free.nodes[at].writes[0]: y for at, y in outputs.values()}
        )
        same_path = [node.kernel for node in forced.nodes] == [node.kernel for node in free.nodes]
        for name, (twin, y) in outputs.items():
            ends = _kept_range(free.nodes, twin)
            for metric, run in ((ACCUMULATED, free), (ALONE, forced))[: 1 + same_path]:
                self._add(name, metric, _values(run.nodes[twin]).clip(*ends), y.clip(*ends))

    def _fed(self, values: Feeds) -> Feeds:
        """By name where both models have the same names, and otherwise in order."""
        names = [port.name for port in self._own_ports]
        return (
            {name: values[name] for name in names}
            if set(names) == set(values)
            else dict(zip(names, values.values(), strict=True))
        )

    def _add(self, name: str, metric: str, signal: Array, quantized: Array) -> None:
        with np.errstate(all="ignore"):
            exact = f64(signal).ravel()
            noise = exact - quantized.ravel()
            self._powers[name][metric] += exact @ exact, noise @ noise

    def metrics(self, name: str) -> dict[str, Number]:
        """In dB. Without noise it is infinite."""
        with np.errstate(all="ignore"):
            ratios = {key: 10 * float(np.log10(s / n if n else np.inf)) for key, (s, n) in self._powers[name].items()}
        return {key: round(ratio, 2) if math.isfinite(ratio) else str(ratio) for key, ratio in sorted(ratios.items())}


def _kept_range(nodes: Sequence[Node], index: int) -> tuple[float, float]:
    """What a clamp behind a layer cuts off anyway is no loss, and quantizers leave it out of the layer's range."""
    readers = [node for node in nodes if nodes[index].writes[0] in node.reads]
    if len(readers) != 1 or readers[0].role != "clamp" or not readers[0].output:
        return -math.inf, math.inf
    before, after = _values(nodes[index]), _values(readers[0])
    low, high = float(after.min()), float(after.max())
    return low if low > before.min() else -math.inf, high if high < before.max() else math.inf


def _values(node: Node) -> Array:
    assert node.output is not None
    return node.output.values
