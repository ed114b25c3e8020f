"""Reading the nodes of an FX or PT2E graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch import nn
from torch.fx import Graph, Interpreter, Node
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from qconform.adapters.api import Array, broadcastable
from qconform.adapters.frameworks.torch.live.layers import fake_limits, is_observer, norm_factors, rounds
from qconform.adapters.frameworks.torch.live.tensors import real
from qconform.adapters.live.contract import Limits

_SHAPE_QUERIES = {"size", "dim", "ndim", "shape", "dtype", "device", "sym_size", "_assert_tensor_metadata"}
#: The lowered ops that also apply a ReLU, or take their operands otherwise, go by the name of the float op.
_SUFFIXES = ("_dynamic_fp16", "_dynamic", "_relu", "_scalar")
_SAME_OPS = {"iadd": "add", "imul": "mul", "concat": "cat", "concatenate": "cat", "truediv": "div", "relu6": "hardtanh"}


class Nodes:
    """A graph, and the module that holds its submodules and constants."""

    def __init__(self, root: Any, graph: Graph) -> None:
        self.root, self.graph = root, graph
        self.all: list[Node] = list(graph.nodes)
        self.interpreter = Interpreter(root, garbage_collect_values=False, graph=graph)
        self.inputs = [node for node in self.all if node.op == "placeholder"]
        #: The nodes that depend on an input. The others are constants.
        self.flowing = set(self.inputs)
        self._sizes: set[Node] = set()
        for node in self.all:
            if self.flowing.intersection(node.all_input_nodes):
                self.flowing.add(node)
                asked = node.args[1] if node.target is getattr else spelling(node)
                if node.op != "call_module" and (asked in _SHAPE_QUERIES or not self.signals(node)):
                    self._sizes.add(node)

    @cached_property
    def is_exported(self) -> bool:
        """Whether it comes from torch.export, and so has ATen's ops in place of modules."""
        return any(str(node.target).startswith("aten.") for node in self.all)

    def layer(self, node: Node) -> str | None:
        """The module that it calls, or whose only op it is."""
        if node.op == "call_module":
            return str(node.target)
        key, name = [("", None), *scopes(node)][-1]
        return name if self.is_exported and self._ops_within[key] == 1 else None

    @cached_property
    def _ops_within(self) -> Counter[str]:
        ops = (node for node in self.flowing - self._sizes if node.op == "call_function")
        return Counter(key for node in ops for key, _ in scopes(node))

    def module(self, node: Node) -> Any:
        return self.root.get_submodule(node.target) if node.op == "call_module" else None

    def op(self, node: Node) -> str:
        """One name for a module, a function, a method and an ATen op that do the same."""
        if node.op == "call_module":
            name = (
                "batch_norm" if isinstance(self.module(node), _BatchNorm) else type(self.module(node)).__name__.lower()
            )
        else:
            name = spelling(node).strip("_")
            name = "batch_norm" if "batch_norm" in name else name
        if is_lowered(node):
            for suffix in _SUFFIXES:
                name = name.removesuffix(suffix)
        return _SAME_OPS.get(name, name)

    def operands(self, node: Node) -> list[Node]:
        return [given for given in node.all_input_nodes if given in self.flowing]

    def signals(self, node: Node) -> list[Node]:
        """Its operands, other than sizes, which export turns into constants."""
        return [given for given in self.operands(node) if given not in self._sizes]

    def quantizes(self, node: Node) -> bool:
        if node.op == "call_module":
            return rounds(self.module(node))
        return spelling(node).startswith("quantize_per_") or (spelling(node) == "to" and torch.float16 in node.args)

    def passes_on(self, node: Node) -> bool:
        """Whether its value stands for the same signal as its first argument's."""
        if node.op == "call_module":
            return is_observer(self.module(node)) or isinstance(self.module(node), nn.Identity | _DropoutNd)
        return node.op != "placeholder" and (
            self.quantizes(node) or spelling(node).startswith(("dequantize", "dropout"))
        )

    def origin(self, node: Node) -> Node:
        while self.passes_on(node) and node.all_input_nodes:
            node = node.all_input_nodes[0]
        return node

    def successors(self, node: Node) -> list[Node]:
        """The nodes that use its values and not just its shape, seen through those that pass values on."""
        readers = [user for user in node.users if user not in self._sizes]
        return [far for near in readers for far in (self.successors(near) if self.passes_on(near) else [near])]

    def between(self, known: Collection[Node], wanted: Iterable[Node]) -> list[Node] | None:
        """What must run, in order, to get from some values to others. None if that would take another input."""
        needed, waiting = set(), list(wanted)
        while waiting:
            node = waiting.pop()
            if node not in needed and node not in known:
                if node.op == "placeholder":
                    return None
                needed.add(node)
                waiting += node.all_input_nodes
        return [node for node in self.all if node in needed]

    def evaluate(self, path: Iterable[Node], known: dict[Node, Any]) -> dict[Node, Any]:
        values = self.interpreter.env = dict(known)
        try:
            for node in path:
                values[node] = self.interpreter.run_node(node)
        finally:
            self.interpreter.env = {}
        return values

    def constant(self, argument: Any) -> Any:
        if not isinstance(argument, Node):
            return argument
        return self.evaluate(self.between((), [argument]) or [], {})[argument]

    def limits(self, node: Node, rank: int) -> Limits | None:
        """The grid of a fake quantizer, or of a decomposed quantize or dequantize with constant parameters."""
        if node.op == "call_module":
            return fake_limits(self.module(node), rank)
        if "quantized_decomposed" not in str(node.target) or self.flowing.intersection(node.all_input_nodes[1:]):
            return None
        scale, zero_point, *rest = (self.constant(argument) for argument in node.args[1:])
        axis = rest.pop(0) if spelling(node).endswith("per_channel") else None
        grid = (real(torch.as_tensor(0 if part is None else part)) for part in (scale, zero_point))
        scale, zero_point = (broadcastable(part, rank, axis) for part in grid)
        return Limits.of(scale, zero_point, *rest[:2]) if all(isinstance(end, int) for end in rest[:2]) else None

    def norm_factors(self, node: Node) -> Array:
        """What a batch norm, as a module or a function, multiplies each channel by."""
        if (norm := self.module(node)) is not None:
            return norm_factors(norm.running_var, norm.weight, norm.eps)
        given = node.normalized_arguments(self.root, normalize_to_only_use_kwargs=True).kwargs
        return norm_factors(*(self.constant(given[name]) for name in ("running_var", "weight", "eps")))


def spelling(node: Node) -> str:
    """The name of a node's function or method, without namespace or overload."""
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def is_lowered(node: Node) -> bool:
    """Whether it calls an integer kernel."""
    return node.op == "call_function" and str(node.target).startswith("quantized.")


def scopes(node: Node) -> Iterator[tuple[str, str]]:
    """The modules that a node was traced within, outermost first: a key for each call, and the module's name."""
    for key, (name, _) in node.meta.get("nn_module_stack", {}).items():
        if name:
            yield key, name


def trains(node: Node) -> bool:
    """Whether a training flag was fixed at True when the graph was captured."""
    place = {"aten.dropout.default": 2, "aten.batch_norm.default": 5}.get(str(node.target))
    return node.kwargs.get("training") is True or (place is not None and node.args[place] is True)
