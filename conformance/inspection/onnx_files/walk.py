"""Evaluating the file beside one run of it.

Where the runtime shows a tensor, that is held against the file, and the evaluation goes on from the runtime's values.
So a fault is blamed on the ops since the last such tensors, and not on those behind it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qconform.adapters.inspection.records import MOVE, Kernel, Sight, Tensor, in_words
from qconform.inspection.onnx_files.graph import has_bodies
from qconform.inspection.onnx_files.layers import DQ, Layer, Layers, Q
from qconform.inspection.onnx_files.matching import Matcher
from qconform.inspection.standard.evaluate import evaluate
from qconform.inspection.standard.holding import Held, hold
from qconform.inspection.standard.ops import NoRule, Op
from qconform.inspection.standard.ranges import Range
from qconform.reference.core.arrays import Array, f64

#: Float kernels are not our subject. A rewrite of float ops alone counts from this share of the largest value on.
_GROSS = 0.01
_WEIGHTED = ("linear", "conv", "lstm", "attention")


@dataclass(frozen=True)
class Evidence:
    """How one layer stands, and at which tensor that showed."""

    held: Held
    tensor: str = ""
    #: The runtime's name for it.
    seen_as: str = ""
    expected: Range | None = None
    #: The other layers that the runtime ran as one with it.
    region: Sequence[Layer] = ()


class Walk:
    def __init__(
        self, layers: Layers, sight: Sight, feeds: Mapping[str, Array], inside: Callable[["Walk", Op], list[Range]]
    ) -> None:
        """`inside` evaluates an op that has bodies."""
        self.layers, self.graph, self.matcher, self._inside = layers, layers.graph, Matcher(sight), inside
        self.ranges = {name: Range.exact(values) for name, values in feeds.items()}
        #: The tensors whose values are the runtime's own.
        self.seen = set(feeds)
        self.evidence: dict[Layer, Evidence] = {}
        #: What went wrong in qconform while it evaluated a layer.
        self.errors: dict[Layer, str] = {}
        #: Those that are part of another's evidence.
        self.absorbed: set[Layer] = set()
        self._unknown: dict[str, str] = {}
        #: By tensor, the layers that nothing has confirmed on the way to it.
        self._pending: dict[str, frozenset[Layer]] = {}
        self._ranks: dict[Layer, int] = {}
        self._places = {layer: at for at, layer in enumerate(layers.all)}
        for op in self.graph.ops:
            self._visit(op, layers.of[op])

    def range(self, name: str) -> Range:
        if name in self.graph.constants:
            return self.graph.constant(name)
        if name not in self.ranges:
            raise NoRule(self._unknown.get(name, f"{name} is no tensor of numbers"))
        return self.ranges[name]

    def with_grid(self, name: str, values: Array) -> Tensor:
        if (quantizer := self.layers.grids.get(name)) is None:
            return Tensor(values)
        zero_point = self.range(quantizer.inputs[2]).centre if quantizer.input(2) else 0
        return Tensor(values, self.range(quantizer.inputs[1]).centre, zero_point)

    def kernel(self, layer: Layer) -> Kernel | None:
        """The one that computed the layer."""
        if named := self.matcher.named[layer.core.name]:
            return named[-1]
        evidence = self.evidence.get(layer)
        return self.matcher.writers.get(evidence.seen_as) if evidence else None

    def _visit(self, op: Op, layer: Layer) -> None:
        reads = [] if op.type in ("Shape", "Size") else self.graph.reads(op)
        origins = frozenset([layer]).union(*(self._pending.get(name, ()) for name in reads))
        outputs, reason = list[Range](), f"qconform does not evaluate every output of {op.written_as}"
        is_subject = any(origin.quantized for origin in origins)
        if has_bodies(op) or is_subject or not self._ran_as_written(op):
            try:
                outputs = self._inside(self, op) if has_bodies(op) else evaluate(op, self._inputs(op))
            except NoRule as error:
                reason = str(error)
            except Exception as error:
                reason = self.errors[layer] = in_words(error)
        for index, name in enumerate(op.outputs):
            expected = outputs[index] if index < len(outputs) else None
            if found := self._find(name, expected, op, layer):
                with np.errstate(all="ignore"):
                    held = hold(expected, found[0]) if expected else Held("not_run", message=reason)
                    if is_subject or (expected and held.verdict == "deviates" and _is_gross(held, expected)):
                        self._record(
                            Evidence(held, name, found[1], expected if held.verdict == "deviates" else None),
                            layer,
                            origins,
                        )
                self.ranges[name] = Range.exact(found[0])
                self.seen.add(name)
                continue
            self._pending[name] = origins
            if expected:
                self.ranges[name] = expected
            else:
                self._unknown[name] = reason

    def _inputs(self, op: Op) -> list[Range | None]:
        """A float bias of a quantized product may be rounded to a step of its sums, as an integer kernel needs it."""
        inputs = [self.range(name) if name else None for name in op.inputs]
        if op.type in ("Conv", "ConvTranspose", "Gemm") and op.input(2) and self.layers.of[op].ends_in_codes:
            x, w, rounded = (self.graph.producer(name, DQ) for name in op.inputs)
            if x and w and not rounded and (bias := inputs[2]):
                first, second = (np.abs(f64(self.range(each.inputs[1]).centre)).max() for each in (x, w))
                inputs[2] = Range.around(f64(bias.centre), first * second / 2 + bias.spread(), bias.dtype)
        return inputs

    def _ran_as_written(self, op: Op) -> bool:
        kernel, reads = self.matcher.writers.get(op.outputs[0]), self.graph.reads(op)
        is_same = kernel and kernel.op == op.type and set(reads) <= set(kernel.inputs) & self.seen
        return bool(is_same) and all(name in self.matcher.values for name in op.outputs if name)

    def _find(self, name: str, expected: Range | None, op: Op, layer: Layer) -> tuple[Array, str] | None:
        """An optimizer may round or clamp what lies between two quantizers at another place, and keep its name."""
        by_name = (self.matcher.values[name], name) if name in self.matcher.values else None
        if expected is None or name in self.graph.outputs:
            return by_name
        if name in self.layers.grids and (op.type == Q or op.inputs[0] in self.layers.grids):
            if layer.role == MOVE and not by_name:
                return None
            names = [member.name for member in layer.ops]
            return self.matcher.codes(name, self.with_grid(name, expected.centre), names)
        is_rounded = name in self.matcher.writers and self.matcher.writers[name].op == DQ and op.type != DQ
        return None if layer.role == MOVE or layer.ends_in_codes or is_rounded else by_name

    def _record(self, evidence: Evidence, writer: Layer, origins: frozenset[Layer]) -> None:
        held = evidence.held
        if held.verdict == "deviates":
            blamed = max(origins, key=self._precedence)
            region = sorted((each for each in origins - {blamed} if each.role != MOVE), key=self._places.__getitem__)
            self.absorbed.update(region)
            if self._ranks.get(blamed, 0) < 6:
                self.evidence[blamed], self._ranks[blamed] = replace(evidence, region=region), 6
            return
        for layer in origins:
            own = {"exact": 3, "close": 4, "not_run": 5}[held.verdict]
            rank = own if layer is writer else 1 + held.passed
            if rank >= self._ranks.get(layer, 0):
                plain = Held(held.verdict, held.elements, message=held.message, basis=held.basis)
                self.evidence[layer] = evidence if layer is writer else replace(evidence, held=plain)
                self._ranks[layer] = rank

    def _precedence(self, layer: Layer) -> tuple[bool, bool, bool, bool, int]:
        """Of a region, the last layer with weights stands for all, or else the last that rounds."""
        is_row = layer.quantized and layer.role != MOVE
        rounds = is_row and layer.core.type != DQ
        return is_row and layer.role in _WEIGHTED, rounds, is_row, layer.core.type != DQ, self._places[layer]


def _is_gross(held: Held, expected: Range) -> bool:
    sizes = np.abs(f64(expected.centre))
    return bool((held.max_abs_error or 0) > _GROSS * sizes[np.isfinite(sizes)].max(initial=0))
