"""An ONNX file on a runtime. The adapter runs it, and all else happens here."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from qconform.adapters.inspection.records import MOVE, Excerpt, Node, Outline, Sight, Tensor, Trace, has_nan
from qconform.base.errors import UserError
from qconform.inspection.model import ONNX, damaged
from qconform.inspection.onnx_files.bodies import Bodies
from qconform.inspection.onnx_files.excerpts import excerpts
from qconform.inspection.onnx_files.graph import Graph, typed_like
from qconform.inspection.onnx_files.layers import Layers
from qconform.inspection.onnx_files.nodes import float_nodes, node_of
from qconform.inspection.onnx_files.restoring import with_layer_in_float
from qconform.inspection.onnx_files.walk import Walk
from qconform.inspection.runtime import Feeds, Runtime
from qconform.inspection.standard.ops import NoRule, Op
from qconform.inspection.standard.ranges import Range
from qconform.reference.core.arrays import Array


@dataclass
class OnnxFile:
    """What every target shares."""

    layers: Layers
    bodies: Bodies = field(default_factory=Bodies)
    #: The changed copies of a float model, by their purpose and the tensors that they change.
    copies: dict[tuple[str, ...], Path] = field(default_factory=dict)
    #: The tensors of a float model, each as an empty array of its type and rank.
    likes: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path, scratch: Path) -> "OnnxFile":
        try:
            return cls(Layers(Graph.load(path, scratch)))
        except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
            raise _damaged(path, error) from None
        except (LookupError, TypeError):  # the file is to blame only if ONNX says so too
            try:
                onnx.checker.check_model(path)
            except onnx.checker.ValidationError as error:
                raise _damaged(path, error) from None
            raise


def _damaged(path: Path, error: Exception) -> UserError:
    return damaged(path, ONNX, " ".join(str(error).split())[:120].rstrip("."))


@dataclass(frozen=True, kw_only=True)
class OnnxRuntime(Runtime):
    file: OnnxFile
    can_restore: ClassVar[bool] = True

    @property
    def graph(self) -> Graph:
        return self.file.layers.graph

    def read(self) -> Outline:
        ports = [replace(port) for port in self.graph.ports]
        for port in (port for port in ports if port.name in self.file.layers.grids):
            grid = self.file.layers.grids[port.name]
            scale, zero_point = self.graph.value(grid.inputs[1]), self.graph.value(grid.input(2))
            if scale is not None and scale.size == 1:
                port.scale, port.zero_point = float(scale.item()), 0 if zero_point is None else int(zero_point.item())
        return Outline(ports, list(self.file.bodies.biases(self.file.layers)), self.graph.is_quantized)

    def run(self, path: Path, feeds: Feeds, changes: Sequence[Feeds] = ({},)) -> list[Feeds]:
        """The outputs of one run for each of `changes` to the feeds."""
        outputs: list[Feeds] = self.ask("run", path, feeds=feeds, changes=changes, settings=self.settings)
        return outputs

    def walk(self, layers: Layers, feeds: Feeds) -> tuple[Walk, list[Node], Sight]:
        wanted = [layer.output for layer in layers.all if layer.role != MOVE]
        sight: Sight = self.ask("watch", layers.graph.path, feeds=feeds, wanted=wanted, settings=self.settings)
        inner: dict[Op, list[Node]] = defaultdict(list)

        def of_body(body: Layers, given: Feeds) -> tuple[list[Node], list[Array]]:
            own, nodes, seen = self.walk(body, given)
            if seen.disturbance:
                raise NoRule("exposing the tensors of its body changes the run")
            return nodes, [own.range(name).centre for name in body.graph.outputs]

        walk = Walk(layers, sight, feeds, lambda walk, op: self.file.bodies.evaluate(walk, op, of_body, inner[op]))
        return walk, [node for layer in layers.all for node in (node_of(walk, layer), *inner[layer.core])], sight

    def trace(self, feeds: Feeds) -> Trace:
        walk, nodes, sight = self.walk(self.file.layers, feeds)
        shown = (name for name in self.graph.outputs if name in sight.values)
        outputs = {name: walk.with_grid(name, sight.values[name]) for name in shown}
        nan = has_nan(y.values for y in outputs.values())
        return Trace(list(feeds), nodes, sight.disturbance, nan, outputs, sight.providers)

    def trace_float(self, feeds: Feeds, replaced: Feeds) -> Trace:
        layers, likes = self.file.layers, self.file.likes
        given = {f"{name} given": values.astype(likes[name].dtype, copy=False) for name, values in replaced.items()}
        exposed = dict.fromkeys([*self.graph.outputs, *(layer.output for layer in layers.all if layer.role != MOVE)])
        path = self._copy(("replaced", *replaced), {name: f"{name} given" for name in replaced}, [], given, exposed)
        (values,) = self.run(path, feeds | given)
        likes |= {name: np.empty([0] * y.ndim, y.dtype) for name, y in values.items()}
        outputs = {name: Tensor(values[name]) for name in self.graph.outputs if name in values}
        return Trace(list(feeds), float_nodes(layers, values), outputs=outputs)

    def perturb(self, feeds: Feeds, errors: Feeds, left_out: Sequence[Sequence[str]]) -> list[list[Array]]:
        given = {
            f"{name} error": values.astype((self.file.likes | feeds)[name].dtype) for name, values in errors.items()
        }
        adds = [helper.make_node("Add", [name, f"{name} error"], [f"{name} off"]) for name in errors]
        outputs = [f"{name} off" if name in errors else name for name in self.graph.outputs]
        path = self._copy(
            ("off", *errors), {name: f"{name} off" for name in errors}, adds, given, dict.fromkeys(outputs)
        )
        zero = {name: np.zeros([1] * values.ndim, values.dtype) for name, values in given.items()}
        changes = [{f"{name} error": zero[f"{name} error"] for name in names} for names in left_out]
        return [list(values.values()) for values in self.run(path, feeds | given, changes)]

    def restored(
        self, layer: Node | None, original: tuple[Node, Node] | None, floating: Runtime
    ) -> Callable[[Feeds], list[Array]]:
        assert isinstance(floating, OnnxRuntime)
        layers, path = self.file.layers, self.graph.path
        if layer:
            own = layers.of[self.graph.producers[layer.writes[0]]]
            path = self.graph.write(with_layer_in_float(layers, own, original, floating.graph))
        return lambda feeds: list(self.run(path, feeds)[0].values())

    def excerpts(self, feeds: Feeds, node: Node, expected: Range | None) -> Iterator[tuple[Excerpt, Range]]:
        """Models of this layer alone, each with what it should give: by default, what the file allows."""
        layers = self.file.layers
        walk, layer = self.walk(layers, feeds)[0], layers.of[self.graph.producers[node.writes[0]]]
        expected = expected or walk.evidence[layer].expected
        assert expected is not None
        return excerpts(walk, layer, expected)

    def _copy(
        self,
        key: tuple[str, ...],
        renamed: Mapping[str, str],
        added: list[onnx.NodeProto],
        given: Feeds,
        outputs: Mapping[str, None],
    ) -> Path:
        """A copy whose nodes read other tensors in place of those that are `renamed`."""
        if key not in self.file.copies:
            inputs = [*self.graph.model.graph.input, *(typed_like(*item) for item in given.items())]
            nodes = [*rewired(self.graph.nodes, renamed), *added]
            model = self.graph.rebuilt(nodes, inputs, map(helper.make_empty_tensor_value_info, outputs))
            self.file.copies[key] = self.graph.write(model)
        return self.file.copies[key]


def rewired(nodes: Sequence[onnx.NodeProto], renamed: Mapping[str, str]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        copy = onnx.NodeProto()
        copy.CopyFrom(node)
        copy.input[:] = [renamed.get(name, name) for name in node.input]
        yield copy
