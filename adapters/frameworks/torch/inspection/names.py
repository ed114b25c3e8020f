"""Naming the calls of a TorchScript model for the modules that make them.

The dispatcher is not told who calls it. But the graph knows the module of each op, and where a run makes as many calls
of a kernel as the graph holds, the two pair up in order. Other calls go by the module whose weights they
use, or are numbered.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from qconform.adapters.inspection.records import Node


def name_nodes(
    model: torch.jit.ScriptModule, calls: Mapping[str, Sequence[Node | None]], owners: Mapping[int, str]
) -> None:
    """`calls` has those of each kernel, in order, with None for a call that is no node. `owners` goes by `id`."""
    graphs = [callers(graph) for graph in (model.inlined_graph, frozen_graph(model)) if graph]
    parents = {path.rpartition(".")[0] for graph in graphs for paths in graph.values() for path in paths}
    for kernel, nodes in calls.items():
        by_weights = [owners.get(id(node), "") for node in nodes]
        paths = next((graph[kernel] for graph in graphs if len(graph[kernel]) == len(nodes)), by_weights)
        for index, (node, path) in enumerate(zip(nodes, paths, strict=True)):
            if node and not path:
                node.name += f"_{index}" * bool(index)
            elif node:
                is_parent = any(f"{parent}.".startswith(f"{path}.") for parent in parents)
                node.name = f"{path}.{node.name}" if is_parent else path


@functools.lru_cache(maxsize=1)
def frozen_graph(model: torch.jit.ScriptModule) -> Any:
    """Freezing drops the branches that attributes rule out. None if it refuses."""
    with contextlib.suppress(RuntimeError):
        return torch._C._freeze_module(model._c)._get_method("forward").graph
    return None


def callers(graph: Any) -> dict[str, list[str]]:
    """By kernel, the dotted path of the module of each call."""
    found = defaultdict(list)
    for item in _walk(graph):
        names = re.findall(r"([^.()]+)\([^()]*\)", item.getModuleHierarchy())
        found[item.kind()].append(".".join(name for name in names if not name.startswith(("SELF", "UNKNOWN"))))
    return found


def _walk(block: Any) -> Iterator[Any]:
    for item in block.nodes():
        yield item
        for inner in item.blocks():
            yield from _walk(inner)
