"""Finding, for each op of a quantized graph, the ops of the float graph that it stands for.

Modules keep their names through FX and PT2E. Functions do not, so they are matched by what they do and to which values.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

from torch.fx import Node

from qconform.adapters.frameworks.torch.live.layers import TorchModules
from qconform.adapters.frameworks.torch.live.nodes import Nodes, is_lowered, scopes, spelling
from qconform.adapters.live.contract import Site, Unmatched

_CLAMPS = {"relu", "hardtanh"}
#: What the name of a fused module or kernel says that it goes on to do.
_FUSED = (("add", "add"), ("leakyrelu", "leakyrelu"), ("relu", "relu"), ("tanh", "tanh"))
WEIGHTED = {"linear", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"}


@dataclass
class Unit:
    """Ops of the quantized graph that together stand for a span of the float graph."""

    name: str
    nodes: list[Node]
    span: list[Node]
    #: The node that rounds its result, if that is not one of its own.
    quantizer: Node | None = None

    @property
    def output(self) -> Node:
        if self.quantizer is None:
            return self.nodes[-1]
        # A decomposed quantizer gives bare codes. They mean something again after the node that follows.
        users = [user for user in self.quantizer.users if "quantized_decomposed.dequantize" in str(user.target)]
        return users[0] if users else self.quantizer


class Alignment:
    def __init__(self, kit: TorchModules, original: Nodes, quantized: Nodes) -> None:
        self.kit, self.original, self.quantized = kit, original, quantized
        #: For each value of the quantized graph that was matched, the float value.
        self.image: dict[Node, Node] = dict(zip(quantized.inputs, original.inputs, strict=False))
        self.units = [Unit(str(node.target), [node], [self.image[node]]) for node in self.image]
        self.unmatched: list[Unmatched] = []
        self._free = {n: None for n in original.all if n in original.flowing and n.op.startswith("call")}
        self._calls: dict[str, list[Node]] = defaultdict(list)
        for node in original.all:
            if node.op == "call_module":
                self._calls[node.target].append(node)
        ops = [n for n in quantized.all if n in quantized.flowing and n.op.startswith("call")]
        self._ops_of = Counter(self._owner(node) for node in ops if self._computes(node))
        self._names = Counter[str]()
        for node in ops:
            if quantized.passes_on(node):
                if quantized.origin(node) in self.image:
                    self.image[node] = self.image[quantized.origin(node)]
            elif isinstance(span := self._span(node), str):
                if self.quantizes(node) or self._quantizer(node):
                    self.unmatched.append(Unmatched(self._owner(node) or node.name, span))
            else:
                self._add(node, span)
        for unit in self.units:
            unit.quantizer = self._quantizer(unit.nodes[-1])

    def site(self, unit: Unit) -> Site:
        if unit.nodes[0].op == "placeholder":
            return Site(unit.name, "input")
        names = (self.original.layer(node) or self.original.op(node) for node in unit.span)
        return Site(unit.name, " + ".join(map(self._kind, unit.nodes)), tuple(names))

    def _kind(self, node: Node) -> str:
        if node.op == "call_module":
            return self.kit.kind(self.quantized.module(node))
        return "quantized " * is_lowered(node) + spelling(node).strip("_")

    def quantizes(self, node: Node) -> bool:
        """Whether the op itself works on integers, or on a quantized weight."""
        module = self.quantized.module(node)
        return (
            self.kit.quantizes(module) if module is not None else is_lowered(node) or bool(self.weight_quantizer(node))
        )

    def weight_quantizer(self, node: Node) -> Node | None:
        """For a float conv or linear function, the node that gives it a quantized weight."""
        weight = node.args[1] if self.quantized.op(node) in WEIGHTED and len(node.args) > 1 else None
        while isinstance(weight, Node) and weight not in self.quantized.flowing:
            if self.quantized.quantizes(weight) or spelling(weight).startswith("dequantize"):
                return weight
            weight = weight.args[0] if self.quantized.passes_on(weight) else None
        return None

    def _quantizer(self, node: Node) -> Node | None:
        return next((user for user in node.users if self.quantized.quantizes(user) and user.args[0] is node), None)

    def _computes(self, node: Node) -> bool:
        ignored = self.quantized.passes_on(node) or spelling(node).startswith(("sym_", "choose_qparams", "_assert"))
        return not ignored and not any(spelling(given).startswith("choose_qparams") for given in node.all_input_nodes)

    def _owner(self, node: Node) -> str | None:
        """The layer of the float model that this node calls, or was exported from."""
        if node.op == "call_module":
            return str(node.target)
        names = [name for _, name in scopes(node)]
        return names[-1] if names and names[-1] in self._calls and self._computes(node) else None

    def _span(self, node: Node) -> list[Node] | str:
        """The float nodes that it stands for, or why they cannot be found."""
        if (weight := self.weight_quantizer(node)) and any(
            spelling(part) == "sqrt" for part in self.quantized.between((), [weight]) or ()
        ):
            return "QAT has spread this layer and its batch norm over several ops; compare the model after convert_pt2e"
        head = self._head(node)
        if isinstance(head, str):
            return head
        span = [head]
        module, original = self.quantized.module(node), self.original.module(head)
        name = spelling(node) if is_lowered(node) else type(module).__name__.lower()
        inside = type(original).__name__.lower() + self.original.op(head)
        keeps_norm = any(self.quantized.op(after) == "batch_norm" for after in self.quantized.successors(node))
        if not keeps_norm and (norm := self._next(head, "batch_norm")):
            span.append(norm)
        for word, op in _FUSED:
            if word in name and word not in inside:
                if (after := self._next(span[-1], op)) is None:
                    return f"it includes a {op}, and in the float model no {op} follows it"
                span.append(after)
            name = name.replace(word, "")
        return span

    def _head(self, node: Node) -> Node | str:
        if (owner := self._owner(node)) is not None:
            calls, ops = self._calls.get(owner, []), self._ops_of[owner]
            if not calls:
                return "the float model calls no layer of this name"
            if ops != len(calls):
                return (
                    f"the graph has {ops} ops where the float model has {len(calls)} call{'s' * (len(calls) > 1)} of "
                    "this layer; only the layers around it can be compared"
                )
            return next((call for call in calls if call in self._free), "it is part of a fused layer before it")
        operands = self.quantized.signals(node)
        known = {self.image[given] for given in operands if given in self.image}
        for other in self._free:
            if other.op != "call_module" and self.original.op(other) == self.quantized.op(node):
                theirs = {self.original.origin(given) for given in self.original.signals(other)}
                if known and known <= theirs and len(theirs) <= len(operands) and _item(node) == _item(other):
                    return other
        return f"the float model has no {self.quantized.op(node)} of the same values"

    def _next(self, node: Node, op: str) -> Node | None:
        after = self.original.successors(node)
        return after[0] if len(after) == 1 and self.original.op(after[0]) == op and after[0] in self._free else None

    def _add(self, node: Node, span: list[Node]) -> None:
        self.image[node] = span[-1]
        # A layer that is known by its name also shows what its input is, even if that comes from an unmatched op.
        ours, theirs = self.quantized.signals(node), self.original.signals(span[0])
        if len(ours) == len(theirs) == 1:
            self.image.setdefault(ours[0], self.original.origin(theirs[0]))
        for member in span:
            del self._free[member]
        # A clamp that comes before the quantizer is fused by whatever runs this graph.
        before = next((unit for unit in self.units if self.quantized.operands(node) == unit.nodes[-1:]), None)
        fusable = before and before.nodes[0].op != "placeholder" and len(before.nodes[-1].users) == 1
        if before and fusable and self.quantized.op(node) in _CLAMPS and self._quantizer(node):
            before.nodes.append(node)
            before.span += span
        else:
            self.units.append(Unit(self._name(span[0]), [node], span))

    def _name(self, node: Node) -> str:
        """A layer's own name, or for a function the module that calls it and the op: `layer1.0.add`."""
        if layer := self.original.layer(node):
            return layer
        name = ".".join([*[name for _, name in scopes(node)][-1:], self.original.op(node)])
        self._names[name] += 1
        repeat = self._names[name] - 1 + (name in self._calls)
        return f"{name}_{repeat}" if repeat else name


def _item(node: Node) -> int | str | None:
    """Which item of a tuple or dict it takes, if that is what it does."""
    return node.args[1] if spelling(node) == "getitem" and isinstance(node.args[1], int | str) else None
