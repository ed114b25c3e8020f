"""The graph of an ONNX file, with every integer kernel written out as the plain ops that define it."""

from __future__ import annotations

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import onnx
from onnx import helper, inliner, numpy_helper

from qconform.adapters.inspection.records import UNNAMED, Port
from qconform.inspection.standard.evaluate import evaluate
from qconform.inspection.standard.lowering import lowered
from qconform.inspection.standard.ops import NoRule, Op
from qconform.inspection.standard.ranges import Range
from qconform.reference.core.arrays import Array

_QUANTIZED = re.compile(r"^Q[A-Z]|[Qq]uant|Integer|NBits|Bnb4|Q4|Float8")
#: Computed constants up to this size are kept. Dequantized weights are four times the file's, and are made anew.
_KEPT = 1 << 14


def is_quantized_op(type: str) -> bool:
    return bool(_QUANTIZED.search(type))


def bodies(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    return ((item.name, item.g) for item in node.attribute if item.HasField("g"))


def every_node(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        yield from (inner for _, body in bodies(node) for inner in every_node(body.node))


def free_names(graph: onnx.GraphProto) -> list[str]:
    """What a body takes from the graphs around it."""
    own = {item.name for item in (*graph.input, *graph.initializer)} | {y for node in graph.node for y in node.output}
    used = (*(name for node in graph.node for name in read_by(node)), *(item.name for item in graph.output))
    return [name for name in dict.fromkeys(used) if name not in own]


def read_by(node: onnx.NodeProto) -> list[str]:
    return [*filter(None, node.input), *(name for _, body in bodies(node) for name in free_names(body))]


def needed_for(
    names: Iterable[str], nodes: Sequence[onnx.NodeProto], given: Iterable[str] = ()
) -> list[onnx.NodeProto]:
    """The nodes that compute these tensors, each behind those that it reads, and otherwise in their own order."""
    places = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    for name in given:
        places.pop(name, None)
    reads = {}
    waiting = [places[name] for name in names if name in places]
    while waiting:
        if (at := waiting.pop()) not in reads:
            reads[at] = [places[name] for name in read_by(nodes[at]) if name in places]
            waiting += reads[at]
    order: dict[int, None] = {}
    waiting = sorted(reads, reverse=True)
    while waiting:
        if earlier := reads.pop(waiting[-1], None):
            waiting += [at for at in earlier if at in reads]
        else:
            order[waiting.pop()] = None
    return [nodes[at] for at in order]


class Graph:
    """`model` keeps its large weights in `folder`, so that a changed copy costs little."""

    def __init__(self, model: onnx.ModelProto, folder: Path, path: Path | None = None) -> None:
        self.model, self.folder, self._path = model, folder, path
        self.outputs = [item.name for item in model.graph.output]
        self.stored = {tensor.name: tensor for tensor in model.graph.initializer}
        #: The file's nodes that an output depends on.
        self.nodes = needed_for(self.outputs, model.graph.node)
        opsets = {item.domain.removeprefix("ai.onnx"): item.version for item in model.opset_import}
        parts = [op for node in self.nodes for op in lowered(Op.of(node, opsets.get(node.domain, opsets.get("", 1))))]
        #: The stored tensors, and those that are computed from them alone.
        self.constants = {*self.stored, *(tensor.values.name for tensor in model.graph.sparse_initializer)}
        #: The ops that depend on the model's inputs.
        self.ops: list[Op] = []
        self.producers = {name: op for op in parts for name in op.outputs if name}
        self.readers: dict[str, list[Op]] = defaultdict(list)
        self._kept: dict[str, Range] = {}
        for op in parts:
            if self.reads(op) or has_bodies(op) or op.type.startswith("Random"):
                self.ops.append(op)
                for name in self.reads(op):
                    self.readers[name].append(op)
            else:
                self.constants.update(op.outputs)

    @classmethod
    def load(cls, path: Path, scratch: Path) -> Graph:
        """Every node gets a name, and functions are written out. Only then does the runtime get a copy."""
        model = onnx.load(path, format="protobuf")
        if not model.graph.node or not model.opset_import:
            raise ValueError("it has no nodes, or no opset")
        folder = Path(tempfile.mkdtemp(dir=scratch))
        onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")
        model = onnx.load(folder / "model.onnx", load_external_data=False)  # which frees the memory of the weights
        is_changed = bool(model.functions)
        model = inliner.inline_local_functions(model) if is_changed else model
        taken = {node.name for node in every_node(model.graph.node)}
        for node in every_node(model.graph.node):
            if not node.name:
                node.name = f"{node.op_type}/{node.output[0]}" if node.output[0] in taken else node.output[0]
                node.doc_string, is_changed = UNNAMED, True
        return cls(model, folder, None if is_changed else path.absolute())

    @property
    def path(self) -> Path:
        """The file that a runtime loads."""
        self._path = self._path or self.write(self.model)
        return self._path

    def write(self, model: onnx.ModelProto) -> Path:
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".onnx", delete=False) as file:
            file.write(model.SerializeToString())
        return Path(file.name)

    def rebuilt(
        self,
        nodes: Sequence[onnx.NodeProto],
        inputs: Iterable[onnx.ValueInfoProto],
        outputs: Iterable[onnx.ValueInfoProto],
        stored: Iterable[onnx.TensorProto] = (),
    ) -> onnx.ModelProto:
        """A model of those nodes that the outputs need, with those of the stored tensors that they read."""
        inputs, outputs = [item for item in inputs if item.name not in self.stored], list(outputs)
        nodes = needed_for((item.name for item in outputs), nodes, (item.name for item in inputs))
        used = {name for node in nodes for name in read_by(node)} | {item.name for item in outputs}
        tensors = (self.stored | {tensor.name: tensor for tensor in stored}).values()
        graph = helper.make_graph(nodes, "part", inputs, outputs, [item for item in tensors if item.name in used])
        graph.sparse_initializer.extend(self.model.graph.sparse_initializer)
        return helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=max(self.model.ir_version, 4))

    @cached_property
    def ports(self) -> list[Port]:
        return [_port(given) for given in self.model.graph.input if given.name not in self.constants]

    @property
    def is_quantized(self) -> bool:
        return any(is_quantized_op(node.op_type) for node in every_node(self.model.graph.node))

    def reads(self, op: Op) -> list[str]:
        """The tensors that are not constants."""
        names = read_by(op.source) if op.source is not None and has_bodies(op) else op.inputs
        return [name for name in dict.fromkeys(names) if name and name not in self.constants]

    def producer(self, name: str, *types: str) -> Op | None:
        op = self.producers.get(name)
        return op if op and op.type in types else None

    def successor(self, op: Op, *types: str) -> Op | None:
        """The op that alone reads this one's output, if it is of one of these types."""
        readers = self.readers[op.outputs[0]]
        is_alone = len(readers) == 1 and op.outputs[0] not in self.outputs
        return readers[0] if is_alone and readers[0].type in types else None

    def tensor(self, name: str) -> onnx.TensorProto:
        """A stored tensor, with its data."""
        tensor = onnx.TensorProto()
        tensor.CopyFrom(self.stored[name])
        if onnx.external_data_helper.uses_external_data(tensor):
            onnx.external_data_helper.load_external_data_for_tensor(tensor, str(self.folder))
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
        return tensor

    def constant(self, name: str) -> Range:
        if name in self._kept:
            return self._kept[name]
        if name in self.stored:
            found = Range.exact(numpy_helper.to_array(self.tensor(name)))
        elif (op := self.producers.get(name)) is None:
            raise NoRule(f"{name} is sparse")
        elif op.type == "Constant" and op.get("value") is not None:
            found = Range.exact(numpy_helper.to_array(op.get("value")))
        else:
            outputs = evaluate(op, [self.constant(given) if given else None for given in op.inputs])
            found = outputs[op.outputs.index(name)]
        if name in self.stored or found.centre.size <= _KEPT:
            self._kept[name] = found
        return found

    def value(self, name: str) -> Array | None:
        """Of a constant that can be worked out."""
        try:
            return self.constant(name).centre if name in self.constants else None
        except NoRule:
            return None


def has_bodies(op: Op) -> bool:
    return any(isinstance(value, onnx.GraphProto) for value in op.attributes.values())


def typed_like(name: str, values: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), [None] * values.ndim)


def _port(given: onnx.ValueInfoProto) -> Port:
    tensor = given.type.tensor_type
    shape = [size.dim_value if size.dim_value > 0 else size.dim_param or "any" for size in tensor.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if tensor.elem_type else "object"
    return Port(given.name, dtype, shape if tensor.HasField("shape") else None)
