"""Getting a graph of the float model, and running a graph so that its values are kept."""

from __future__ import annotations

import inspect
from collections.abc import Collection
from typing import Any

import torch
from torch.ao.nn.intrinsic import _FusedModule
from torch.fx import GraphModule, Interpreter, Node, Tracer
from torch.utils._pytree import tree_unflatten

from qconform.adapters.frameworks.torch.live.layers import is_observer
from qconform.adapters.frameworks.torch.live.nodes import Nodes
from qconform.adapters.live.contract import Arguments, Tensors, first_line
from qconform.adapters.live.modules import borrowed
from qconform.adapters.live.nests import copied, copied_leaves


class _Tracer(Tracer):  # type: ignore[misc]
    def __init__(self, whole: Collection[str]) -> None:
        super().__init__()
        self.whole = whole

    def is_leaf_module(self, module: Any, name: str) -> bool:
        special = name in self.whole or isinstance(module, _FusedModule) or is_observer(module)
        return special or bool(super().is_leaf_module(module, name))


def traced(model: Any, whole: Collection[str]) -> Nodes | str:
    """The graph of the float model, or why there is none. The modules named in `whole` are not looked into."""
    if isinstance(model, GraphModule):
        return Nodes(model, model.graph)
    try:
        return Nodes(model, _Tracer(whole).trace(model))
    except Exception as error:  # tracing runs the user's forward on proxies, which can fail in any way
        return (
            f"torch.fx cannot trace the float model ({first_line(error)}), so only the model's output is compared; "
            "quantize and compare a submodule that it can trace"
        )


def exported(model: Any, quantized: Nodes) -> Nodes | str:
    """The float model in the same ops as a PT2E graph, and for the same inputs; or why there is none."""
    examples, shapes = [], torch.export.ShapesCollection()
    for value in (node.meta.get("val") for node in quantized.inputs):
        if isinstance(value, torch.Tensor):
            free = {axis: size.node.hint or 2 for axis, size in enumerate(value.shape) if not isinstance(size, int)}
            sizes = [int(free[axis]) if axis in free else size for axis, size in enumerate(value.shape)]
            value = torch.zeros(sizes, dtype=value.dtype, device=value.device)
            shapes[value] = dict.fromkeys(free, torch.export.Dim.AUTO)
        examples.append(value)
    try:
        args, kwargs = tree_unflatten(examples, quantized.graph._codegen.pytree_info.in_spec)
        graph = torch.export.export(model, args, kwargs, dynamic_shapes=shapes).module()
    except Exception as error:  # as for tracing
        return f"torch.export cannot export the float model ({first_line(error)}), so fewer layers are compared."
    return Nodes(graph, graph.graph)


class Recording(Interpreter):  # type: ignore[misc]
    """One call of a model, hooks and all, with its graph run node by node in place of its `forward`."""

    def __init__(self, tensors: Tensors, nodes: Nodes, batch: Arguments) -> None:
        super().__init__(nodes.root, graph=nodes.graph)
        self.extra_traceback = False
        self._tensors, self._nodes = tensors, nodes
        self._signature = inspect.signature(nodes.root.forward)
        self._versions: dict[Node, int] = {}
        #: A copy of each value.
        self.made: dict[Node, Any] = {}
        #: By reader and value: a copy of what was read, where an in-place op had changed it since it was made.
        self.changed: dict[tuple[Node, Node], Any] = {}
        with borrowed([nodes.root]):
            vars(nodes.root)["forward"] = self._forward
            batch = copied(tensors, batch)
            self.outputs = copied_leaves(tensors, nodes.root(*batch.args, **batch.kwargs))
        self.env: dict[Node, Any] = {}

    def _forward(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return self.run(*bound.args, *bound.kwargs.values())

    def run_node(self, node: Node) -> Any:
        for given in self._nodes.operands(node):
            if getattr(self.env[given], "_version", 0) != self._versions[given]:
                self.changed[node, given] = copied(self._tensors, self.env[given])
        value = super().run_node(node)
        if node in self._nodes.flowing:
            self.made[node], self._versions[node] = copied(self._tensors, value), getattr(value, "_version", 0)
        return value
