"""Grouping the ops of a graph into layers: each op with the quantizer, the rescaling or the bias that belongs to it."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from qconform.adapters.inspection.records import MOVE, Bias
from qconform.inspection.onnx_files.graph import Graph, has_bodies, is_quantized_op
from qconform.inspection.standard.borrowed import MOVES
from qconform.inspection.standard.ops import Op

Q, DQ = "QuantizeLinear", "DequantizeLinear"
INTEGER_PRODUCTS = ("MatMulInteger", "ConvInteger")
#: Their output lies on the grid of their input.
ON_ONE_GRID = {*MOVES, "MaxPool", "Resize", "Relu", "Clip"}

_PRODUCTS = re.compile(r"Conv|MatMul|Gemm|Einsum|LSTM|GRU|RNN|Attention")
#: The inputs that hold real values, where not all do.
_OPERANDS = {"Where": slice(1, 3)} | dict.fromkeys(["Resize", "Clip", "ReduceMean", "ReduceSum", "Gather"], slice(1))
_ROLES = {
    **dict.fromkeys(["Gemm", "MatMul", "MatMulInteger", "MatMulNBits", "MatMulBnb4"], "linear"),
    **dict.fromkeys(["Relu", "Clip"], "clamp"),
    **dict.fromkeys(["Shape", "Size", "ConstantOfShape", "Range"], MOVE),
    "ConvInteger": "conv",
    "DynamicQuantizeLSTM": "lstm",
    "QAttention": "attention",
    "GatherBlockQuantized": "gather",
    "BatchNormalization": "batch_norm",
    "DynamicQuantizeLinear": "quantize",
    Q: "quantize",
    DQ: "dequantize",
}


@dataclass(eq=False)
class Layer:
    core: Op
    #: In their order. The last writes the layer's output.
    ops: list[Op]
    role: str
    quantized: bool

    @property
    def output(self) -> str:
        return self.ops[-1].outputs[0]

    @property
    def ends_in_codes(self) -> bool:
        return self.ops[-1].type == Q


class Layers:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        #: For each tensor of codes, the quantizer or dequantizer that states its grid.
        self.grids = self._grids()
        self.of: dict[Op, Layer] = {}
        for op in graph.ops:
            if op not in self.of and (ops := self._group(op)):
                self.of |= dict.fromkeys(ops, Layer(op, ops, _ROLES.get(op.type, op.type.lower()), quantized=True))
        for op in sorted(graph.ops, key=lambda op: op.type == DQ):  # what a dequantizer is depends on its readers
            self.of[op] = self.of.get(op) or self._single(op)
        self.all = [self.of[op] for op in graph.ops if self.of[op].core is op]

    def _grids(self) -> dict[str, Op]:
        ops = self.graph.ops
        grids = {op.inputs[0]: op for op in ops if op.type == DQ} | {op.outputs[0]: op for op in ops if op.type == Q}
        for op in (op for op in (*ops, *reversed(ops)) if op.type in ON_ONE_GRID):
            joined = [op.inputs[0], *op.outputs[: None if op.type == "Split" else 1]]
            if known := next((grids[name] for name in joined if name in grids), None):
                grids |= {name: known for name in joined if name not in grids}
        return grids

    def dequantizer(self, name: str) -> Op | None:
        """The one that this tensor comes from, but for being moved."""
        while op := self.graph.producer(name, *MOVES, "Cast"):
            name = op.inputs[0]
        return self.graph.producer(name, DQ)

    def has_same_grid(self, first: Op, second: Op) -> bool:
        def same(left: str, right: str) -> bool:
            a, b = self.graph.value(left), self.graph.value(right)
            return left == right or (a is not None and b is not None and np.array_equal(a.ravel(), b.ravel()))

        return all(same(first.input(index), second.input(index)) for index in (1, 2))

    def _group(self, op: Op) -> list[Op]:
        graph = self.graph
        if op.type in INTEGER_PRODUCTS:
            return self._integer_product(op)
        if op.type == "Gather" and op.inputs[0] in graph.constants and op.outputs[0] in self.grids:
            decoder = graph.successor(op, DQ)
            return [op, decoder] if decoder and decoder.written_as == DQ else [op]
        if op.type in (Q, DQ, "DynamicQuantizeLinear", "Cast") or has_bodies(op) or _ROLES.get(op.type) == MOVE:
            return []
        operands = [name for name in op.inputs[_OPERANDS.get(op.type, slice(None))] if name]
        decoded = [name for name in operands if self.dequantizer(name)]
        has_weights = not graph.constants.isdisjoint(decoded)
        if op.type in MOVES and not (op.type == "Gather" and has_weights):
            return []
        tail = self._tail(op)
        if tail and decoded and (has_weights or graph.constants.issuperset(set(operands) - set(decoded))):
            return [op, *tail]
        is_product = bool(_PRODUCTS.search(op.type))
        if has_weights or is_quantized_op(op.type) or (is_product and decoded[:2] == operands[:2]):
            last = graph.successor(op, "Cast") if op.precise else self._bias(op) if "MatMul" in op.type else None
            return [op, last] if last else [op]
        return [op] if op.input(0) in self.grids else []

    def _tail(self, op: Op) -> list[Op]:
        clamp = None if op.type in ("Relu", "Clip") else self.graph.successor(op, "Relu", "Clip")
        last = self.graph.successor(clamp or op, Q)
        is_whole = last and last.inputs[0] == (clamp or op).outputs[0]
        return [] if not (last and is_whole) else [clamp, last] if clamp else [last]

    def _bias(self, op: Op) -> Op | None:
        add = self.graph.successor(op, "Add")
        return add if add and len(self.graph.reads(add)) == 1 and len(set(add.inputs)) == 2 else None

    def _integer_product(self, op: Op) -> list[Op]:
        """With the quantizers that no earlier product has, and what turns the sums into real values."""
        graph = self.graph
        ops = [
            *dict.fromkeys(filter(None, (graph.producer(name, "DynamicQuantizeLinear") for name in op.inputs[:2]))),
            op,
        ]
        if (cast := graph.successor(op, "Cast")) and (last := graph.successor(cast, "Mul")):
            scales = (graph.producer(name, "Mul") for name in graph.reads(last))
            ops += [cast, *filter(None, scales), last, *filter(None, [self._bias(last)])]
        return [member for member in ops if member not in self.of]

    def _single(self, op: Op) -> Layer:
        role = MOVE if op.type in MOVES else _ROLES.get(op.type, op.type.lower())
        if op.type == "Gather" and op.inputs[0] in self.graph.constants:
            role = "gather"
        elif self._is_redundant(op):
            role = MOVE
        return Layer(op, [op], role, quantized=is_quantized_op(op.type) or op.input(0) in self.grids)

    def _is_redundant(self, op: Op) -> bool:
        """A quantizer that only restores codes, or a dequantizer that only feeds quantized layers."""
        if op.type == Q and (source := self.dequantizer(op.inputs[0])):
            return self.has_same_grid(source, op)
        return op.type == DQ and not self._leaves(op.outputs[0])

    def _leaves(self, name: str) -> bool:
        """Whether these dequantized values reach an output of the model, or an op that is not quantized."""
        return name in self.graph.outputs or any(
            any(map(self._leaves, op.outputs))
            if op.type in MOVES
            else op.type != DQ and self.of[op].role != MOVE and not self.of[op].quantized
            for op in self.graph.readers[name]
        )

    def biases(self, prefix: str = "") -> Iterator[Bias]:
        graph = self.graph
        for core in (op for op in graph.ops if op.type in ("Conv", "ConvTranspose", "Gemm") and op.input(2)):
            x, w, b = (graph.producer(name, DQ) for name in core.inputs)
            if not (x and w and b):
                continue
            values, x_scale, w_scale = graph.value(b.inputs[0]), graph.value(x.inputs[1]), graph.value(w.inputs[1])
            is_plain = not core.precise and core.get("alpha", 1) == core.get("beta", 1) == 1
            if values is not None and values.dtype == np.int32 and x_scale is not None and w_scale is not None:
                yield Bias(prefix + core.name, values, graph.value(b.inputs[1]) if is_plain else None, x_scale, w_scale)


def multiply_adds(op: Op, shape: Callable[[str], Sequence[int]]) -> int:
    """0 for an op that is no product. `shape` gives () where it does not know."""
    if not _PRODUCTS.search(op.type) or len(op.inputs) < 2:
        return 0
    x, w, y = (shape(name) for name in (*op.inputs[:2], op.outputs[0]))
    if "Conv" in op.type:
        return math.prod(x if "Transpose" in op.type else y) * math.prod(w[1:]) if w else 0
    if re.search("LSTM|GRU|RNN", op.type):
        return math.prod(x[:-1]) * (math.prod(w) + math.prod(shape(op.inputs[2])))
    if x and y and "Attention" not in op.type:
        return math.prod(y) * x[-2 if op.get("transA") else -1]
    return math.prod(x[:-1]) * math.prod(w) if w else 0
