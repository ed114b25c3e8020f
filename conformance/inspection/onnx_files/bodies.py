"""The bodies of If, Loop and Scan. A run does not show their tensors, so each runs as a model of its own.

That stands for the body in place only if both give the same outputs.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from qconform.adapters.inspection.records import IN_FLOAT, MOVE, UNREACHED, Bias, Node
from qconform.inspection.onnx_files.graph import Graph, bodies, free_names, has_bodies, typed_like
from qconform.inspection.onnx_files.layers import Layers, multiply_adds
from qconform.inspection.onnx_files.nodes import outline_of
from qconform.inspection.onnx_files.walk import Walk
from qconform.inspection.runtime import Feeds, RunFailed
from qconform.inspection.standard.ops import NoRule, Op
from qconform.inspection.standard.ranges import Range
from qconform.reference.core.arrays import Array, f64

#: Runs a graph, and gives its nodes and its outputs.
Tracer = Callable[[Layers, Feeds], tuple[list[Node], list[Array]]]
#: Of the largest output: float kernels may sum in another order in place.
_SAME = 2.0**-16
_OTHER = "its body gives other outputs on its own than in place, where a run does not show its tensors"


class Body:
    def __init__(self, outer: Graph, holder: Op, label: str, body: onnx.GraphProto) -> None:
        self.prefix, self._outer, self._body = f"{holder.name}/{label}/", outer, body
        self._free = [name for name in free_names(body) if name not in outer.constants]
        names = [*(item.name for item in body.input), *self._free]
        self.untyped = self._hoisted([helper.make_empty_tensor_value_info(name) for name in names])
        self._typed: Layers | None = None

    def _hoisted(self, inputs: list[onnx.ValueInfoProto]) -> Layers:
        body, outer = self._body, self._outer
        outputs = [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(y.name for y in body.output)]
        model = outer.rebuilt([*outer.nodes, *body.node], inputs, outputs, body.initializer)
        return Layers(Graph(model, outer.folder))

    def run(self, walk: Walk, given: Sequence[Array], trace: Tracer, nodes: list[Node]) -> list[Array]:
        feeds = dict(zip((item.name for item in self._body.input), given, strict=True))
        feeds |= {name: walk.range(name).centre for name in self._free}
        self._typed = self._typed or self._hoisted(list(itertools.starmap(typed_like, feeds.items())))
        own, values = trace(self._typed, feeds)
        nodes += [replace(x, name=self.prefix + x.name, reads=[], writes=[], output=None, repeats=True) for x in own]
        outputs = dict(zip(self._typed.graph.outputs, values, strict=True))
        return [outputs[item.name] for item in self._body.output]


class Bodies:
    """Those of one graph, and through them those at any depth."""

    def __init__(self) -> None:
        self._of: dict[Op, dict[str, Body]] = {}

    def of(self, graph: Graph, op: Op) -> dict[str, Body]:
        """Those that have anything quantized, or all if one has."""
        if op not in self._of:
            found = {label: Body(graph, op, label, body) for label, body in bodies(op.proto)}
            self._of[op] = found if any(body.untyped.graph.is_quantized for body in found.values()) else {}
        return self._of[op]

    def biases(self, layers: Layers, prefix: str = "") -> Iterator[Bias]:
        yield from layers.biases(prefix)
        for op in filter(has_bodies, layers.graph.ops):
            for body in self.of(layers.graph, op).values():
                yield from self.biases(body.untyped, prefix + body.prefix)

    def hidden(self, body: Body, reason: str, prefix: str = "") -> Iterator[Node]:
        graph = body.untyped.graph

        def shape(name: str) -> tuple[int, ...]:
            return () if (values := graph.value(name)) is None else values.shape

        for layer in body.untyped.all:
            node, is_row = outline_of(graph, layer), layer.quantized and layer.role != MOVE
            node.multiply_adds, node.unchecked = multiply_adds(layer.core, shape), reason if is_row else IN_FLOAT
            yield replace(node, name=prefix + body.prefix + node.name, reads=[], writes=[], hidden=True)
            for inner in self.of(graph, layer.core).values() if has_bodies(layer.core) else ():
                yield from self.hidden(inner, reason, prefix + body.prefix)

    def evaluate(self, walk: Walk, op: Op, trace: Tracer, nodes: list[Node]) -> list[Range]:
        """The op's outputs. `nodes` receives the layers of its bodies."""
        own, ran = self.of(walk.graph, op), list[Node]()
        try:
            if not own or op.type not in _DRIVERS:
                raise NoRule(f"qconform does not evaluate {op.type}")
            given = [walk.range(name).centre if name else None for name in op.inputs]
            outputs = _DRIVERS[op.type](op, given, lambda label, *values: own[label].run(walk, values, trace, ran))
            shown = map(walk.matcher.values.get, op.outputs)
            if not all(y is None or _is_same(x, y) for x, y in zip(outputs, shown, strict=False)):
                raise NoRule(_OTHER)
        except Exception as error:
            nodes += [node for body in own.values() for node in self.hidden(body, str(error))]
            raise  # the walk makes an error of any but a `NoRule`
        nodes += ran
        for body in (body for body in own.values() if not any(node.name.startswith(body.prefix) for node in ran)):
            nodes += self._untaken(walk, body, trace) if op.type == "If" else self.hidden(body, UNREACHED)
        return [replace(Range.exact(values, rounded=True), sure=False) for values in outputs]

    def _untaken(self, walk: Walk, body: Body, trace: Tracer) -> list[Node]:
        """A branch takes no inputs of its own, so it can run although the condition is against it."""
        nodes: list[Node] = []
        try:
            body.run(walk, [], trace, nodes)
        except (NoRule, RunFailed) as error:  # the condition may be there to keep it from such inputs
            return list(self.hidden(body, f"{UNREACHED}, and its branch does not run on its own: {error}"))
        return [replace(node, note=node.note or "it ran in a branch that the sample does not take") for node in nodes]


def _is_same(ours: Array, theirs: Array) -> bool:
    size = np.nan_to_num(np.abs(f64(theirs)), posinf=0).max(initial=0) * (theirs.dtype.kind == "f")
    return ours.size == theirs.size == 0 or (
        ours.shape == theirs.shape and np.allclose(ours, theirs, 0, _SAME * size, equal_nan=True)
    )


Run = Callable[..., list[Array]]


def _stacked(rows: list[list[Array]], count: int) -> list[Array]:
    return [np.stack(column) for column in zip(*rows, strict=True)] if rows else [np.zeros(0)] * count


def _if(op: Op, given: list[Array | None], run: Run) -> list[Array]:
    return run("then_branch" if np.all(given[0]) else "else_branch")


def _loop(op: Op, given: list[Array | None], run: Run) -> list[Array]:
    limit, condition, carried = given[0], given[1], [values for values in given[2:] if values is not None]
    goes_on, rows = np.array(True) if condition is None else condition, list[list[Array]]()
    while (limit is None or len(rows) < limit.item()) and (condition is None or np.all(goes_on)):
        if limit is None and condition is None:
            raise NoRule("its loop has no end")
        goes_on, *outputs = run("body", np.array(len(rows), np.int64), goes_on, *carried)
        carried = outputs[: len(carried)]
        rows.append(outputs[len(carried) :])
    return [*carried, *_stacked(rows, len(op.outputs) - len(carried))]


def _scan(op: Op, given: list[Array | None], run: Run) -> list[Array]:
    if op.opset < 9:
        raise NoRule("it is inside a Scan of opset 8")
    arrays, count = [values for values in given if values is not None], op.get("num_scan_inputs")
    carried, rows = arrays[:-count], []

    def settings(side: str) -> Iterator[tuple[int, int]]:
        axes, directions = (op.get(f"scan_{side}_{name}") or itertools.repeat(0) for name in ("axes", "directions"))
        return ((axis, -1 if backward else 1) for axis, backward in zip(axes, directions, strict=False))

    scanned = (
        np.moveaxis(x, axis, 0)[::way] for x, (axis, way) in zip(arrays[-count:], settings("input"), strict=False)
    )
    for pieces in zip(*scanned, strict=True):
        outputs = run("body", *carried, *map(np.asarray, pieces))
        carried = outputs[: len(carried)]
        rows.append(outputs[len(carried) :])
    stacks = zip(_stacked(rows, len(op.outputs) - len(carried)), settings("output"), strict=False)
    return [*carried, *(np.moveaxis(y[::way], 0, axis) for y, (axis, way) in stacks)]


_DRIVERS = {"If": _if, "Loop": _loop, "Scan": _scan}
