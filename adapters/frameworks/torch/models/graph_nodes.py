"""Which layer of a described model each node of its graph belongs to, and what the nodes compute."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from qconform.adapters.arguments.models import INPUT, Layer


def owners(graph: fx.Graph, model: list[Layer], weighted: dict[fx.Node, Layer]) -> dict[fx.Node, str]:
    """The layer of each node that carries activations, in the graph's order.

    What a pass inserted, such as a quantizer, has no module of its own and goes with the node that feeds it.
    """
    names = [INPUT, *(layer.name for layer in model)]
    found: dict[fx.Node, str] = {}
    for node in graph.nodes:
        sources = [found[source] for source in node.all_input_nodes if source in found]
        if node.op == "placeholder":
            found[node] = INPUT
        elif sources and node.users:
            paths = (path for path, _ in node.meta.get("nn_module_stack", {}).values())
            blocks = [model[int(block[1])].name for path in paths if (block := re.match(r"blocks\.(\d+)", path))]
            own = [weighted[node].name] if node in weighted else blocks
            found[node] = max(*sources, *own, INPUT, key=names.index)
    return found


class Watcher(fx.Interpreter):  # type: ignore[misc]
    """Runs a graph node by node, and shows each result at once, since a later node may write over it."""

    def __init__(self, network: fx.GraphModule, show: Callable[[fx.Node, Any], None]) -> None:
        super().__init__(network)
        self._show, self.extra_traceback = show, False

    def run_node(self, node: fx.Node) -> torch.Tensor:
        result = super().run_node(node)
        self._show(node, result)
        return result
