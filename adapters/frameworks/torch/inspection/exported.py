"""Running a `.pt2` file, in which PT2E has put quantizers and dequantizers around float ops."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.frameworks.torch.inspection.dispatch import Dispatch, as_tensor
from qconform.adapters.frameworks.torch.inspection.formulas import FORMULAS, Arguments, limits
from qconform.adapters.frameworks.torch.inspection.layers import (
    Onward,
    as_outputs,
    hand_on,
    multiply_adds,
    role,
)
from qconform.adapters.frameworks.torch.inspection.program import Json, Program, modules, names, nodes
from qconform.adapters.inspection import checks
from qconform.adapters.inspection.records import (
    DEQUANTIZED,
    IN_FLOAT,
    MOVE,
    NOT_COVERED,
    Node,
    Outline,
    Tensor,
    Trace,
    has_nan,
)

#: These do to codes and their scales what they do to real values.
_REARRANGE = {
    *("view", "reshape", "flatten", "unflatten", "permute", "transpose", "t", "contiguous", "clone", "expand"),
    *("squeeze", "unsqueeze", "slice", "select"),
}
_CONVERSIONS = {f"{verb}_per_{what}": verb for verb in ("quantize", "dequantize") for what in ("tensor", "channel")}


def read(call: Call, path: str) -> Outline:
    program = Program(path)
    return Outline(program.ports(), quantized=any("quantiz" in node["target"] for node in nodes(program.graph)))


def trace(call: Call, path: str, feeds: Outputs) -> Trace:
    tracer = _QuantizedTracer(Program(path))
    found = tracer.trace(feeds)
    return replace(found, nodes=tracer.fused(), nan=has_nan(y.values for y in found.outputs.values()))


def float_tracer(call: Call, path: str) -> Callable[[Outputs, Onward], Trace]:
    program = Program(path)
    return lambda feeds, onward: _Tracer(program, onward).trace(feeds)


def _op(entry: Json) -> str:
    return str(entry["target"]).rpartition(".")[0].rpartition(".")[2].strip("_")


def _role(op: str) -> str:
    return _CONVERSIONS.get(op) or (MOVE if op.startswith("choose_qparams") else role(f"aten::{op}"))


class _Tracer:
    """Makes a node of each op that depends on the inputs."""

    def __init__(self, program: Program, onward: Onward | None = None) -> None:
        self._program, self._onward = program, onward
        self._nodes: list[Node] = []
        #: By `id`, the tensors that depend on the inputs. Holding a tensor keeps its `id` from being used again.
        self._flowing: dict[int, tuple[str, torch.Tensor]] = {}
        self._returned: list[str] = []
        computing = (entry for entry in nodes(program.graph) if _role(_op(entry)) not in (MOVE, *_CONVERSIONS.values()))
        self._ops_within = Counter(module for entry in computing for module in modules(entry))

    def trace(self, feeds: Outputs) -> Trace:
        inputs = [torch.from_numpy(values.copy()) for values in feeds.values()]
        self._flowing = {id(x): (name, x) for name, x in zip(self._program.inputs, inputs, strict=True)}
        returned = self._program.run(inputs, self._call)
        self._returned = [self._flowing[id(y)][0] for y in returned if id(y) in self._flowing]
        return Trace(self._program.inputs, self._nodes, outputs=as_outputs(returned))

    def _call(self, entry: Json, op: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not hasattr(op, "_schema"):
            return op(*args, **kwargs)
        arguments = {item.name: item.default_value for item in op._schema.arguments}
        arguments |= dict(zip(arguments, args, strict=False)) | kwargs
        reads = [self._flowing[id(leaf)][0] for leaf in tree_leaves(arguments) if id(leaf) in self._flowing]
        describe = self._describer(op, arguments)
        result = op(*args, **kwargs)
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        writes = [f"{len(self._nodes)}.{index}" for index in range(len(outputs))]
        node = Node(self._name(entry), op._schema.name, _role(_op(entry)), reads, writes, unchecked=IN_FLOAT)
        if outputs:
            with node.describing():
                node.output = as_tensor(outputs[0]) if outputs[0].dtype == torch.float32 and reads else None
                describe(node, Dispatch(node.kernel, arguments, outputs))
        if outputs and (reads or node.error):
            self._nodes.append(node)
            self._flowing |= {id(y): (name, y) for name, y in zip(writes, outputs, strict=True)}
            hand_on(self._onward, node, outputs[0])
        return result

    def _describer(self, op: Any, arguments: Arguments) -> Callable[[Node, Dispatch], None]:
        """Is called before the op, which may work in place."""
        return lambda node, dispatch: None

    def _name(self, entry: Json) -> str:
        """That of its module, if it is the only op there."""
        own, module = entry.get("name") or next(names(entry["outputs"]), ""), ["", *modules(entry)][-1]
        if _role(_op(entry)) in _CONVERSIONS.values() or not module:
            return str(own)
        return module if self._ops_within[module] == 1 else f"{module}.{own}"


class _QuantizedTracer(_Tracer):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        #: By `id`, the tensors that a dequantizer gave, each with its codes. Those are None if their format is unknown.
        self._dequantized: dict[int, tuple[torch.Tensor, Tensor | None]] = {}
        #: By the tensor that a clamp writes, its limits.
        self._limits: dict[str, tuple[Any, Any]] = {}

    def _describer(self, op: Any, arguments: Arguments) -> Callable[[Node, Dispatch], None]:
        name, tensors = op._schema.name.partition("::")[2].strip("_"), _tensors(arguments)
        known = [self._dequantized[id(x)][1] for x in tensors if id(x) in self._dequantized]
        is_weighted = any(id(x) in self._dequantized and id(x) not in self._flowing for x in tensors)
        wanted = name in _CONVERSIONS or (name in FORMULAS and known)
        operand = as_tensor if name in _CONVERSIONS else self._operand
        given = tree_map_only(torch.Tensor, operand, arguments) if wanted else {}
        if op._schema.is_mutable:
            written = tensors[0].untyped_storage().data_ptr()
            kept = self._dequantized.items()
            self._dequantized = {key: item for key, item in kept if item[0].untyped_storage().data_ptr() != written}

        def describe(node: Node, dispatch: Dispatch) -> None:
            y = dispatch.outputs[0]
            if name.startswith("dequantize"):  # whatever becomes of this node, those that read it are quantized
                self._dequantized[id(y)] = y, None
            if name in _CONVERSIONS:
                self._conversion(name, node, given, y)
            elif "quantize" in node.kernel and node.role != MOVE:
                node.unchecked = NOT_COVERED
            elif known and name in _REARRANGE:
                self._dequantized[id(y)] = y, known[0] and _rearranged(op, arguments, known[0])
            elif known and not node.reads:
                self._dequantized[id(y)] = y, None
            elif known and node.role != MOVE:
                node.multiply_adds, node.simulated = multiply_adds(dispatch), True
                supported_if(name in FORMULAS and all(known), DEQUANTIZED if is_weighted or given else IN_FLOAT)
                node.formulas = [FORMULAS[name](given, as_tensor(y))]
            if ends := limits(name, arguments):
                self._limits[node.writes[0]] = ends

        return describe

    def _operand(self, x: torch.Tensor) -> Tensor:
        return self._dequantized.get(id(x), (x, None))[1] or as_tensor(x)

    def _conversion(self, name: str, node: Node, given: Arguments, y: torch.Tensor) -> None:
        x, scale, zero_point, *_ = (item.values if isinstance(item, Tensor) else item for item in given.values())
        verb, axis, values = _CONVERSIONS[name], given.get("axis"), as_tensor(y).values
        zero_point = np.zeros_like(scale, int) if zero_point is None else zero_point
        shape = [] if axis is None else [-1 if at == axis % x.ndim else 1 for at in range(x.ndim)]
        grid = np.asarray(scale, np.float32).reshape(shape), np.asarray(zero_point, np.int32).reshape(shape)
        codes = Tensor(values if verb == "quantize" else x, *grid)
        check = checks.conversion(verb, f"torch.ops.quantized_decomposed.{name}", x, values, codes, axis)
        node.checks = [check]
        if verb == "dequantize":
            self._dequantized[id(y)] = y, codes
        else:
            check.arguments |= {"qmin": given["quant_min"], "qmax": given["quant_max"]}
            node.output = codes

    def fused(self) -> list[Node]:
        """A layer takes in the clamp and the quantizer behind it, and judges the dequantizers before it."""
        readers: dict[str, list[Node | None]] = defaultdict(list, {name: [None] for name in self._returned})
        for node in self._nodes:
            for name in node.reads:
                readers[name].append(node)

        def following(node: Node | None) -> Node | None:
            return readers[node.writes[0]][0] if node and len(readers[node.writes[0]]) == 1 else None

        taken: set[int] = set()
        for node in self._nodes:
            if node.role == "dequantize" and all(reader and reader.formulas for reader in readers[node.writes[0]]):
                node.role = MOVE
            clamp = after if (after := following(node)) and after.writes[0] in self._limits else None
            last = following(clamp or node)
            if node.formulas and id(node) not in taken and last and last.role == "quantize" and last.checks:
                _take_in(node, last, self._limits[clamp.writes[0]] if clamp else (None, None))
                taken |= {id(last), id(clamp)}
        return [node for node in self._nodes if id(node) not in taken]


def _tensors(arguments: Arguments) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]


def _rearranged(op: Any, arguments: Arguments, codes: Tensor) -> Tensor:
    def moved(values: Array) -> Array:
        whole = torch.from_numpy(np.broadcast_to(values, codes.values.shape).copy())
        return as_tensor(op(**arguments | {"self": whole})).values

    grid = (part.reshape(()) if part.size == 1 else moved(part) for part in (codes.scale, codes.zero_point))
    return Tensor(moved(codes.values), *grid)


def _take_in(node: Node, quantizer: Node, clamp: tuple[Any, Any]) -> None:
    """The quantizer's own range may be narrower than its type's."""
    y, given = quantizer.output, quantizer.checks[0].arguments
    assert y is not None
    low, high = ((given[end] - y.zero_point) * np.float64(y.scale) for end in ("qmin", "qmax"))
    ends = [own if end is None else np.clip(end, low, high) for end, own in zip(clamp, (low, high), strict=True)]
    node.formulas = [replace(formula, y=y, limits=ends) for formula in node.formulas]
    node.output, node.writes = y, quantizer.writes
